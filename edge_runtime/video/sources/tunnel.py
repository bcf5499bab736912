"""A port on loopback through which FFmpeg speaks over a TLS connection that we have verified."""

import selectors
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.video.sources.timing import PATIENCE_S

_CHUNK_BYTES = 1 << 16  # more than a TLS record, so that none is left half read
_POLL_S = 0.2


@contextmanager
def tunnel_to(server: socket.socket) -> Iterator[int]:
    """Give the port. It takes one connection, whose bytes are passed on both ways."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(_POLL_S)
        port = listener.getsockname()[1]
        # A supervisor of its own: the tunnel's end shows as the end of the camera's stream.
        step = partial(_serve, listener, server)
        with Supervisor().running("TLS tunnel", step, patience_s=2 * _POLL_S):
            yield port


def _serve(listener: socket.socket, server: socket.socket, worker: Worker) -> None:
    try:
        client, _ = listener.accept()
    except TimeoutError:
        return
    listener.close()
    with client, selectors.DefaultSelector() as selector, suppress(OSError, EOFError):
        selector.register(client, selectors.EVENT_READ, (client, server))
        selector.register(server, selectors.EVENT_READ, (server, client))
        while not worker.stopping.is_set():
            for ready, _ in selector.select(_POLL_S):
                _pass_on(*ready.data)
    worker.stopping.set()


def _pass_on(sender: socket.socket, receiver: socket.socket) -> None:
    sender.setblocking(False)
    try:
        data = sender.recv(_CHUNK_BYTES)
    except (ssl.SSLWantReadError, BlockingIOError):  # part of a record, or one of TLS's own
        return
    if not data:
        raise EOFError
    receiver.settimeout(PATIENCE_S)
    receiver.sendall(data)
