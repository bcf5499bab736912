"""Every setting of the aggregator, validated once, from flags or a TOML file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import field_validator, model_validator

from fedprompt.broker.limits import Limits
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.storage.archive import DEFAULT_KEPT_ROUNDS
from fedprompt.core.config_files import Assignments, Config, UserPath, Word, flag, switch
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import R, parse_settings
from fedprompt.core.urls import TRUSTED_NETWORK_HELP, check_plain_link, is_loopback
from fedprompt.methods.averaging import Averaging
from fedprompt.protocol.mqtt.defaults import DEFAULT_PORT, LOOPBACK
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET, checked_name
from fedprompt.protocol.secure.messages import MAX_DEVICES, MIN_DEVICES
from fedprompt.web.guard import read_token

TOKEN_VARIABLE = "FEDPROMPT_STATUS_TOKEN"

_TO_OUTVOTE_ONE = 3  # devices


class AggregatorConfig(Config):
    """What `fedprompt serve` does. Each field is the flag of that name."""

    mqtt: str | None = flag(
        "[URL]", "The broker, as mqtt[s]://HOST:PORT. Without a URL, one is embedded, on loopback."
    )
    bundle: UserPath = flag("DIR", "The folder that `fedprompt export` wrote.", Path("bundle"))
    state: UserPath | None = flag(
        "DIR", "Its state folder, with the newest prompts. Default: state/aggregator."
    )

    rounds: int | None = flag(
        "N", "Stop after this round. Default: never, or 1 for gpr-niam.", ge=1
    )
    min_clients: int | None = flag(
        "K", "Devices that a round needs. Default: 1; 3 if robust or --secure.", ge=1
    )
    deadline: float = flag("SECONDS", "Seconds that a round waits for a silent device.", 600, gt=0)
    devices_per_round: int | None = flag("N", "Devices drawn for each round. Default: all.", ge=1)
    secure: bool = switch("Have devices mask their updates, so that only their sum is seen.")
    keep_rounds: int = flag(
        "N",
        f"Rounds kept for a rollback. Default: {DEFAULT_KEPT_ROUNDS}.",
        DEFAULT_KEPT_ROUNDS,
        ge=2,
    )

    # `Averaging` and `Limits` hold the ranges and defaults of these.
    aggregation: Word = flag(
        "RULE", "How updates are averaged: mean, or the robust trimmed, median or clip.", "mean"
    )
    trim: float | None = flag("SHARE", "What trimmed leaves out at each end. Default: 0.2.")
    max_devices: int | None = flag(
        "N", "Devices beyond this many are turned away. Default: 10,000."
    )
    max_samples: int | None = flag(
        "N", "The most samples that an update may claim. Default: 1,000,000."
    )
    max_change: float | None = flag(
        "RMS", "The most that an update may change a tensor. Default: 100."
    )

    status_host: Word = flag("ADDRESS", "Where the status page listens.", LOOPBACK)
    status_port: int | None = flag(
        "N", "The status page's port. Default: 9583, or any if that is taken.", ge=1, le=65535
    )
    status_token_file: UserPath | None = flag(
        "FILE", f"Holds the page's token. Default: {TOKEN_VARIABLE}."
    )
    allow_unauthenticated: bool = switch("Serve the page beyond loopback with no token.")

    port: int | None = flag(
        "N", f"The embedded broker's port. Default: {DEFAULT_PORT}.", ge=1, le=65535
    )
    fleet: str = flag("NAME", "Keeps fleets on one broker apart.", DEFAULT_FLEET)
    credentials: UserPath | None = flag(
        "DIR",
        "Holds any of ca.crt, client.crt with client.key, and password.",
    )
    trusted_network: bool = switch(TRUSTED_NETWORK_HELP)
    set: Assignments = flag(
        "KEY=VALUE", "A method option for a new run, such as mask=none.", default={}
    )
    json_logs: bool = switch("Log one JSON object a line.")

    @property
    def state_folder(self) -> Path:
        return self.state or self.home / "state" / "aggregator"

    def status_token(self) -> str | None:
        return read_token(self.status_token_file, TOKEN_VARIABLE)

    def policy(self, default_rounds: int | None = None) -> Policy:
        """`default_rounds` is the bundle's method's."""
        averaging = self._part(Averaging)
        fewest = 1 if self.aggregation == "mean" else _TO_OUTVOTE_ONE
        if self.min_clients and self.min_clients < fewest:
            raise FedPromptError(
                f"--aggregation {self.aggregation} needs --min-clients {fewest} or more."
            )
        rules = {
            "min_clients": self.min_clients or fewest,
            "deadline_s": self.deadline,
            "rounds": self.rounds or default_rounds,
            "sample": self.devices_per_round,
        }
        return Policy(
            rules=parse_settings(Rules, rules | self._secure_rules()),
            limits=self._part(Limits),
            averaging=averaging,
            secure=self.secure,
        )

    @classmethod
    def located(cls, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        return super().located({"bundle": "bundle"} | cls.with_tidy_keys(table), folder)

    @classmethod
    def overridden(cls, stored: dict[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
        """Apply the flags, and drop the keys that only suit a value which they replace."""
        replaced = []
        if "mqtt" in flags:
            replaced.append("credentials" if flags["mqtt"] is None else "port")
        if "aggregation" in flags and flags["aggregation"].strip().lower() != "trimmed":
            replaced.append("trim")
        return super().overridden({k: v for k, v in stored.items() if k not in replaced}, flags)

    @field_validator("mqtt", mode="before")
    @classmethod
    def _read_bare_flag(cls, url: Any) -> Any:
        """A file says `mqtt = true` for a flag without a value."""
        return None if url is True else url

    @field_validator("fleet")
    @classmethod
    def _check_fleet(cls, name: str) -> str:
        return checked_name(name, "fleet name")

    @model_validator(mode="after")
    def _check_together(self) -> AggregatorConfig:
        if not (self.status_token() or is_loopback(self.status_host) or self.allow_unauthenticated):
            raise FedPromptError(
                f"Anyone who reaches {self.status_host!r} could read the status page. Set a token "
                f"with --status-token-file or {TOKEN_VARIABLE}, or add --allow-unauthenticated."
            )
        if self.status_token():  # without one, the page has no secret to give away
            page = f"The status page on {self.status_host}"
            remedy = "Listen on loopback, behind a proxy with TLS."
            check_plain_link(page, [self.status_host], remedy, is_trusted=self.trusted_network)
        self.policy()
        if self.trim is not None and self.aggregation != "trimmed":
            raise FedPromptError(
                "--trim is for --aggregation trimmed. Add that, or leave --trim out."
            )
        if self.mqtt is not None and self.port is not None:
            raise FedPromptError(
                "--port is for the embedded broker. Put the port in the URL instead."
            )
        if self.mqtt is None and self.credentials:
            raise FedPromptError(
                "The embedded broker has no login. Give your broker as --mqtt URL."
            )
        return self

    def _secure_rules(self) -> dict[str, int]:
        if not self.secure:
            return {}
        if self.aggregation != "mean":
            raise FedPromptError(
                f"--aggregation {self.aggregation} must see each update, which --secure hides. "
                "Leave one of them out."
            )
        rules = {
            "min_clients": self.min_clients or MIN_DEVICES,
            "sample": self.devices_per_round or MAX_DEVICES,
        }
        if not all(MIN_DEVICES <= count <= MAX_DEVICES for count in rules.values()):
            raise FedPromptError(
                f"A secure round has {MIN_DEVICES} to {MAX_DEVICES} devices. "
                "Keep --min-clients and --devices-per-round within that."
            )
        return rules

    def _part(self, kind: type[R]) -> R:
        """From the given fields that have the names of its own."""
        given = self.model_dump(include={*kind.model_fields}, exclude_none=True)
        return parse_settings(kind, given)
