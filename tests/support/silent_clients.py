"""Connections to a test's own server that say little or nothing."""

import socket
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit


@contextmanager
def silent_clients(url, count, said=b""):
    address = urlsplit(url)
    with ExitStack() as stack:
        clients = []
        for _ in range(count):
            client = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            client.sendall(said)
            client.setblocking(False)
            clients.append(client)
        yield clients


def count_closed(clients):
    return sum(map(_is_closed, clients))


def _is_closed(client):
    try:
        return client.recv(4096) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True
