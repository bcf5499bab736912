"""A loopback relay in front of a broker, which can go silent as a broken network does."""

import socket
import threading
from contextlib import suppress

from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.defaults import LOOPBACK


class Partition:
    def __init__(self, broker):
        self._broker, self._sockets, self._is_silent = broker, [], False
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = str(Address(port=self._listener.getsockname()[1]))

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.heal()

    def begin(self):
        """Bytes vanish, and neither side is told."""
        self._is_silent = True

    def heal(self):
        """The old connections do not survive it."""
        for own in [self._sockets.pop() for _ in range(len(self._sockets))]:
            with suppress(OSError):
                own.shutdown(socket.SHUT_RDWR)
            own.close()
        self._is_silent = False

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection((self._broker.host, self._broker.port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self._is_silent:
                    target.sendall(data)
