"""A loopback relay in front of a broker that is slow, far away, and can break."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import suppress

from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.defaults import LOOPBACK

UP, DOWN = "to the broker", "from the broker"
_PIECE_BYTES = 4096
_BURST_S = 0.05  # that the relay may catch up on, after the machine kept it waiting


class NarrowLink:
    """Holds each direction of each connection to a rate, and delays it."""

    def __init__(self, broker, bytes_per_s, delay_s=0.0):
        self._broker = broker
        self._bytes_per_s = bytes_per_s
        self._delay_s = delay_s
        self.carried = Counter()  # bytes in each direction, with those that a break then lost
        self._down_until = 0.0
        self._relays = set()
        self._abandoned = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._call(asyncio.start_server(self._relay, LOOPBACK, 0))
        self.address = Address(port=self._server.sockets[0].getsockname()[1])
        self.url = str(self.address)
        return self

    def __exit__(self, *_):
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self, seconds):
        """The client's connection is reset, and the broker is not told."""
        self.stall(seconds)
        self._call(self._end_relays())

    def stall(self, seconds):
        """Nothing moves, but connections survive."""
        self._down_until = time.monotonic() + seconds

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _end_relays(self):
        relays = list(self._relays)
        for relay in relays:
            relay.cancel()
        await asyncio.gather(*relays, return_exceptions=True)

    async def _close(self):
        self._server.close()
        await self._end_relays()
        for writer in self._abandoned:
            writer.transport.abort()
        await asyncio.sleep(0)  # in which the sockets close

    async def _relay(self, from_client, to_client):
        self._relays.add(asyncio.current_task())
        try:
            with suppress(OSError, asyncio.CancelledError):
                if time.monotonic() >= self._down_until:
                    await asyncio.sleep(2 * self._delay_s)  # TCP's handshake
                    await self._join(from_client, to_client)
        finally:
            to_client.transport.abort()
            self._relays.discard(asyncio.current_task())

    async def _join(self, from_client, to_client):
        from_broker, to_broker = await asyncio.open_connection(self._broker.host, self._broker.port)
        self._abandoned.append(to_broker)
        up, down = asyncio.Queue(), asyncio.Queue()
        reading = [
            asyncio.create_task(self._read(from_client, up, UP)),
            asyncio.create_task(self._read(from_broker, down, DOWN)),
        ]
        writing = [
            asyncio.create_task(_write(up, to_broker)),
            asyncio.create_task(_write(down, to_client)),
        ]
        try:
            await asyncio.wait(writing, return_when=asyncio.FIRST_COMPLETED)
            to_broker.close()
        finally:
            for task in reading + writing:
                task.cancel()
            await asyncio.gather(*reading, *writing, return_exceptions=True)

    async def _read(self, reader, under_way, direction):
        free_at = 0.0
        with suppress(OSError):
            while data := await reader.read(_PIECE_BYTES):
                free_at = max(free_at, self._down_until, time.monotonic() - _BURST_S)
                free_at += len(data) / self._bytes_per_s
                await asyncio.sleep(free_at - time.monotonic())
                self.carried[direction] += len(data)
                under_way.put_nowait((time.monotonic() + self._delay_s, data))
        under_way.put_nowait(None)


async def _write(under_way, writer):
    while piece := await under_way.get():
        arrives_at, data = piece
        await asyncio.sleep(arrives_at - time.monotonic())
        writer.write(data)
        await writer.drain()
