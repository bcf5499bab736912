"""An MQTT broker inside this process, for first runs. It has no login, so it binds to loopback."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from fedprompt.core.errors import FedPromptError, first_line, require_extra
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.defaults import LOOPBACK

log = logging.getLogger(__name__)

_TIMEOUT_S = 3.0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


@contextmanager
def embedded_broker(port: int, supervisor: Supervisor | None = None) -> Iterator[Address]:
    require_extra("serve", "The embedded broker")
    from amqtt.broker import Broker

    for noisy in ("amqtt", "transitions"):  # they log a traceback for every dropped connection
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        "session_expiry_interval": 60,
    }

    async def start() -> Broker:
        broker = Broker(config)
        await broker.start()
        return broker

    with _event_loop(supervisor or Supervisor()) as loop:
        try:
            broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
        except Exception as error:
            raise _start_error(port, error.__cause__ or error) from error
        address = Address(LOOPBACK, port)
        log.info("Started an embedded broker at %s, for this machine only", address)
        try:
            yield address
        finally:
            with suppress(Exception):  # our state is on disk, and the broker's does not matter
                asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(_TIMEOUT_S)


def _start_error(port: int, error: BaseException) -> FedPromptError:
    return FedPromptError(
        f"Cannot start the embedded broker on port {port}: {first_line(error)}. If a broker "
        f"already runs there, pass --mqtt {Address(LOOPBACK, port)}; or choose another --port."
    )


@contextmanager
def _event_loop(supervisor: Supervisor) -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda _, context: log.debug("%s", context["message"]))

    def run(worker: Worker) -> None:
        loop.call_soon(worker.recovered)
        loop.run_forever()

    def end_run() -> None:
        loop.call_soon_threadsafe(loop.stop)

    with closing(loop), supervisor.running("embedded broker", run, wake=end_run):
        try:
            yield loop
        finally:
            with suppress(Exception):
                asyncio.run_coroutine_threadsafe(_cancel_other_tasks(), loop).result(_TIMEOUT_S)


async def _cancel_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
