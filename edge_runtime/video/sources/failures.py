"""Why a stream gives no video, in words that hold nothing of its URL or its login."""

import errno
import ssl
from http import HTTPStatus

import av
import httpx

from fedprompt.core.errors import root_cause

_CHECK_ADDRESS = "Check its address, and that it is switched on."
_CHECK_LOGIN = "Check its user and password. In a URL, write a password's % as %25."
_CHECK_CERTIFICATE = "Give the camera's own certificate or its authority's, or turn verifying off."


class NoVideoError(Exception):
    """A cause and a remedy that are safe to show."""

    def __init__(self, cause: str, remedy: str = _CHECK_ADDRESS) -> None:
        super().__init__(f"It gives no video ({cause}). {remedy}")
        self.cause = cause


class RefusedLoginError(NoVideoError):
    """The server wants another user or password."""


class HardwareError(Exception):
    """The hardware decoder has failed. Give it up, and open the video again."""


def refusal(status: int) -> NoVideoError:
    """Explain a status of HTTP or RTSP. The server's words may repeat the URL."""
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return RefusedLoginError(f"the login is refused with status {status}", _CHECK_LOGIN)
    return NoVideoError(f"the server answers with status {status}", "Check the path in its URL.")


def explained(error: BaseException) -> NoVideoError:
    """Turn an error into a cause and a remedy. Its own text may hold the URL, so is not used."""
    if isinstance(error, httpx.TransportError):
        error = root_cause(error)
    match error:
        case NoVideoError():
            return error
        case av.HTTPUnauthorizedError():
            return refusal(HTTPStatus.UNAUTHORIZED)
        case av.HTTPForbiddenError():
            return refusal(HTTPStatus.FORBIDDEN)
        case av.HTTPNotFoundError():
            return refusal(HTTPStatus.NOT_FOUND)
        case av.ExitError() | TimeoutError():
            return NoVideoError("nothing arrives")
        case av.InvalidDataError():
            return NoVideoError("what it sends is not video", "Check its URL.")
        case ssl.SSLCertVerificationError():
            cause = f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
            return NoVideoError(cause, _CHECK_CERTIFICATE)
        case ssl.SSLError():
            return NoVideoError(f"TLS fails with {error.reason}", "Check that this port has TLS.")
        case av.FFmpegError() if error.errno == errno.EPROTONOSUPPORT:
            return NoVideoError("it does not offer that transport", "Leave out the transport.")
        case av.FFmpegError() | OSError() if error.strerror:
            return NoVideoError(error.strerror)
    return NoVideoError(f"reading it fails with {type(error).__name__}")
