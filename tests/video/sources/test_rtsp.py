"""RTSP and the other protocols of a real media server, and cameras that redirect."""

import base64
import hashlib
import socket
import socketserver
import string
import threading
from contextlib import contextmanager, suppress
from http.client import parse_headers
from urllib.parse import quote

import pytest

from fedprompt.broker.transport.embedded import free_port
from tests.support.clips import clip, position_of, problem_of, watching
from tests.support.rtsp import RtspServer
from tests.support.web import Certificates

PASSWORD = "secret#/?@%41 +é"  # MediaMTX takes no colon


def loopback():
    return f"127.0.0.1:{free_port()}"


def udp_settings():
    """RTP takes an even port, and RTCP the next."""
    while True:
        port = free_port() & ~1
        rtp = socket.socket(type=socket.SOCK_DGRAM)
        rtcp = socket.socket(type=socket.SOCK_DGRAM)
        with rtp, rtcp, suppress(OSError):
            rtp.bind(("127.0.0.1", port))
            rtcp.bind(("127.0.0.1", port + 1))
            return {"rtpAddress": f"127.0.0.1:{port}", "rtcpAddress": f"127.0.0.1:{port + 1}"}


def users(password):
    reader = {"user": "me", "pass": password, "permissions": [{"action": "read"}]}
    return [{"user": "any", "permissions": [{"action": "publish"}]}, reader]


def server_in(folder, **settings):
    return RtspServer(folder, clip(folder / "a.mp4"), **settings)


def assert_plays(place, **settings):
    with watching(place, **settings) as watched:
        *_, before, last = watched.take(5)
        assert watched.source.is_live and watched.source.is_connected and not watched.problems()
    steps = last.number - before.number
    assert (position_of(last) - position_of(before)) % 30 == steps
    assert last.seconds - before.seconds == pytest.approx(steps / 10, abs=0.05)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """One server with a login, over RTSP, RTSPS and HLS."""
    folder = tmp_path_factory.mktemp("guarded")
    certificates = Certificates(folder / "own")
    secure = loopback()
    hls = loopback()
    hashed = base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
    settings = {
        "authInternalUsers": users(f"sha256:{hashed}"),
        "rtspEncryption": "optional",
        "rtspsAddress": secure,
        "rtspServerCert": str(certificates.own),
        "rtspServerKey": str(certificates.key),
        "hls": True,
        "hlsAddress": hls,
        "hlsAlwaysRemux": True,
    }
    with server_in(folder, **settings) as server:
        server.certificates = certificates
        server.secure_url = f"rtsps://{secure}/live"
        server.hls_url = f"http://{hls}/live/index.m3u8"
        yield server


def test_a_password_with_punctuation_logs_in(guarded):
    assert_plays(guarded.url, user="me", password=PASSWORD)
    assert_plays(guarded.url.replace("//", f"//me:{quote(PASSWORD, safe='')}@"))


def test_a_wrong_password_is_named(guarded):
    assert "login is refused" in problem_of(guarded.url, user="me", password="secret")


@pytest.mark.parametrize("trusted", ["own", "authority", None])
def test_rtsps(trusted, guarded):
    trust = (
        {"certificate": getattr(guarded.certificates, trusted)} if trusted else {"verify": False}
    )
    assert_plays(guarded.secure_url, user="me", password=PASSWORD, **trust)


def test_rtsps_refuses_an_unknown_certificate(guarded, tmp_path):
    for certificate in (None, Certificates(tmp_path / "other").own):
        assert "not trusted" in problem_of(guarded.secure_url, certificate=certificate)


def test_low_latency_hls(guarded):
    assert_plays(guarded.hls_url, user="me", password=PASSWORD)


def test_a_wrong_scheme_or_port_is_named(guarded):
    assert "TLS fails" in problem_of(guarded.hls_url.replace("http", "rtsps"))
    assert "does not answer in RTSP" in problem_of(guarded.hls_url.replace("http", "rtsp"))


def test_a_camera_with_udp_only_and_a_digest_login(tmp_path):
    settings = {"rtspAuthMethods": ["digest"], "authInternalUsers": users("secret#1")}
    with server_in(tmp_path, rtspTransports=["udp"], **settings, **udp_settings()) as server:
        url = server.url.replace("//", "//me:secret#1@")
        assert_plays(url)
        assert_plays(url, transport="udp")
        assert "transport" in problem_of(url, transport="tcp")


def test_rtmp(tmp_path):
    address = loopback()
    with server_in(tmp_path, rtmp=True, rtmpAddress=address):
        assert_plays(f"rtmp://{address}/live")


class _Camera(socketserver.StreamRequestHandler):
    """Asks for a login, and then redirects or refuses."""

    def handle(self):
        with suppress(OSError):
            while self.rfile.readline():
                headers = parse_headers(self.rfile)
                self.server.logins.append(headers["Authorization"])
                reply = '401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"'
                if headers["Authorization"] and self.server.target:
                    reply = f"302 Moved\r\nLocation: {self.server.target}"
                self.wfile.write(f"RTSP/1.0 {reply}\r\nCSeq: {headers['CSeq']}\r\n\r\n".encode())


@contextmanager
def camera(target=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Camera) as server:
        server.daemon_threads = True
        server.target = target
        server.logins = []
        server.url = f"rtsp://127.0.0.1:{server.server_address[1]}/live"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_password_arrives_as_it_was_given():
    password = string.punctuation + " é"
    with camera() as only:
        problem_of(only.url, user="me@site", password=password)
    assert {login and base64.b64decode(login.split()[1]).decode() for login in only.logins} == {
        None,
        f"me@site:{password}",
    }


def test_a_redirect_is_followed_without_the_login():
    with camera() as other, camera(other.url) as first:
        assert "login is refused" in problem_of(first.url, user="me", password=PASSWORD)
    assert any(first.logins) and set(other.logins) == {None}


def test_a_redirect_to_tls_is_verified(guarded):
    with camera(guarded.secure_url) as first:
        assert "not trusted" in problem_of(first.url, user="me", password=PASSWORD)
