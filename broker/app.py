"""A whole aggregator: it builds the parts that a config asks for, and supervises them."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from typing import TYPE_CHECKING

from fedprompt.broker.aggregator import Aggregator
from fedprompt.broker.config import AggregatorConfig
from fedprompt.broker.monitoring.server import listen, serving_status
from fedprompt.broker.storage.store import Store, check_state
from fedprompt.broker.transport.embedded import embedded_broker
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.files import exclusive_folder
from fedprompt.core.records import report_unused
from fedprompt.core.workers import Supervisor
from fedprompt.formats.bundle import WEIGHTS, Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.methods import method_of, options_of
from fedprompt.methods.averaging import unused_options
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.defaults import DEFAULT_PORT
from fedprompt.protocol.mqtt.link import Link
from fedprompt.protocol.mqtt.topics import Topics

if TYPE_CHECKING:
    from fedprompt.protocol.secure.signing import Signer

log = logging.getLogger(__name__)


class AggregatorApp:
    """A whole aggregator, built from an `AggregatorConfig`.

    Building one checks every setting and input, and leaves the state folder and ports alone.
    `with` takes those, and `run` returns after the last round or once `stop` is called.
    """

    def __init__(self, config: AggregatorConfig) -> None:
        self.config = config
        self.supervisor = Supervisor()
        self._address = self._read_address()
        self._signer = self._read_signer() if config.secure else None
        self._bundle = Bundle.open(config.bundle)
        self._bundle.check_present_files()
        self._check_server_step(check_state(config.state_folder, self._bundle, config.set))
        report_unused(config.set, unused_options(config.aggregation))

    def __enter__(self) -> AggregatorApp:
        """Take the state folder and the ports."""
        config = self.config
        with ExitStack() as stack:
            stack.enter_context(exclusive_folder(config.state_folder))
            page = stack.enter_context(listen(config.status_host, config.status_port))
            token = config.status_token()
            address = self._address or stack.enter_context(
                embedded_broker(config.port or DEFAULT_PORT, self.supervisor)
            )
            # After all that can fail, as a new run's options cannot change once it is written.
            self.store = Store(config.state_folder, self._bundle, config.set, config.keep_rounds)
            topics = Topics(config.fleet)
            link = Link(address, [topics.from_devices], supervisor=self.supervisor)
            policy = config.policy(method_of(self._bundle).default_rounds)
            self._aggregator = Aggregator(
                self.store, policy, link, topics, self.supervisor, signer=self._signer
            )
            reporter = self._aggregator.reporter
            reporter.page = page.url
            stack.enter_context(serving_status(page, token, reporter.current, self.supervisor))
            log.info("The status page is at %s", page.url)
            self.page_url = page.url
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self) -> None:
        """Run the rounds on this thread."""
        self._aggregator.run()

    def stop(self) -> None:
        """Make `run` return. Safe from any thread."""
        self._aggregator.stop()

    def _read_address(self) -> Address | None:
        """None for the embedded broker."""
        config = self.config
        if config.mqtt is None:
            require_extra("serve", "The embedded broker")
            return None
        holder = Holder(fleet=config.fleet, device=None)
        address = Address.parse(config.mqtt)
        return address.opened_by(holder, config.credentials, is_trusted=config.trusted_network)

    def _read_signer(self) -> Signer | None:
        require_extra("secure", "--secure")
        from fedprompt.protocol.secure.signing import Signer

        return Signer.load(self.config.credentials)

    def _check_server_step(self, start: Prompts) -> None:
        """One that trains needs torch and the weights, which is better found before round 1."""
        method = method_of(self._bundle)
        options = options_of(self._bundle, start)
        if self.config.secure and (reason := method.why_not_secure(options)):
            raise FedPromptError(f"{reason}, or leave --secure out.")
        if method.aggregates_with_torch(options):
            for extra in ("tune", "clip") if method.uses_text else ("tune",):
                require_extra(extra, f"The aggregator of {method.name}")
            self._bundle.checked_path(WEIGHTS)
