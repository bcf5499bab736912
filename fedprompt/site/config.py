"""Every setting of a site, validated once, from flags or a TOML file."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BeforeValidator, model_validator

from fedprompt.analytics.local_time import LocalTime
from fedprompt.analytics.visits import parse_visit_gap
from fedprompt.core.config_files import (
    Config,
    UserPath,
    as_list,
    beside,
    checked_path,
    flag,
    inside,
    switch,
)
from fedprompt.core.durations import parse_duration
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import check_replaceable
from fedprompt.core.urls import TRUSTED_NETWORK_HELP
from fedprompt.identity.limits import parse_budget
from fedprompt.protocol.mqtt.defaults import LOCAL_BROKER
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET, checked_name, folder_name
from fedprompt.site.delivery.destinations import (
    MAX_DESTINATIONS,
    Destination,
    TopicUrl,
    WebhookUrl,
    names_a_file,
    parse_destination,
)


def _as_destination(value: Any) -> str:
    is_url = isinstance(value, str) and not names_a_file(value)
    return value if is_url else str(checked_path(value))


_Destinations: TypeAlias = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: list(map(_as_destination, as_list(given))))
]
_FleetName: TypeAlias = Annotated[str, AfterValidator(partial(checked_name, role="fleet name"))]
SiteName: TypeAlias = Annotated[str, AfterValidator(partial(checked_name, role="site name"))]


class GalleryConfig(Config):
    """The settings that a site shares with a lone device: its gallery, events, API and links."""

    events: _Destinations = flag(
        "FILE|URL",
        "A file, mqtt[s]://HOST:PORT/TOPIC or a webhook. Repeats. Default: -, which prints.",
        default=(),
        repr=False,  # a URL may hold a secret
    )
    events_credentials: UserPath | None = flag(
        "DIR", "As --credentials, for --events other than the fleet's broker."
    )
    retention: str | None = flag("TIME", "How long the gallery keeps people. At first, 7d.")
    timezone: str | None = flag(
        "NAME", "The site's time zone, such as Europe/Berlin. At first, the machine's."
    )
    visit_gap: str | None = flag("TIME", "Unseen for longer, a visit is over. At first, 10min.")
    disk_budget: str | None = flag("SIZE", "The most that the state folder holds. Default: 10GB.")
    api: str | None = flag("[HOST:]PORT", "Serve the HTTP API at this port, or at HOST:PORT.")
    api_token_file: UserPath | None = flag(
        "FILE", "Holds the API's token. Default: FEDPROMPT_API_TOKEN."
    )
    tls_cert: UserPath | None = flag("FILE", "The API's certificate chain, as PEM, for https://.")
    tls_key: UserPath | None = flag("FILE", "That certificate's key, as PEM.")
    fleet: _FleetName = flag("NAME", "Keeps fleets on one broker apart.", DEFAULT_FLEET)
    credentials: UserPath | None = flag(
        "DIR", "Holds any of ca.crt, client.crt with client.key, and password."
    )
    trusted_network: bool = switch(TRUSTED_NETWORK_HELP)
    json_logs: bool = switch("Log one JSON object a line.")

    @property
    def destinations(self) -> list[Destination]:
        with inside("--events"):
            return [parse_destination(text) for text in self.events]

    @classmethod
    def own_flags_first(cls) -> list[str]:
        shared = GalleryConfig.model_fields
        return sorted(cls.model_fields, key=lambda key: key in shared)

    @classmethod
    def located(cls, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        table = super().located(table, folder)
        if "events" in table:
            table["events"] = [
                beside(folder, own) if isinstance(own, str) and names_a_file(own) else own
                for own in as_list(table["events"])
            ]
        return table

    @model_validator(mode="after")
    def _check_values(self) -> GalleryConfig:
        if self.retention is not None:
            parse_duration(self.retention)
        parse_budget(self.disk_budget)
        if self.timezone is not None:
            LocalTime(self.timezone)
        if self.visit_gap is not None:
            parse_visit_gap(self.visit_gap)
        destinations = self.destinations
        if len(destinations) > MAX_DESTINATIONS:
            raise FedPromptError(f"Give --events {MAX_DESTINATIONS} times at most.")
        if len(set(destinations)) < len(destinations):
            raise FedPromptError("Two of --events name the same place. Keep one.")
        has_url = any(isinstance(own, TopicUrl | WebhookUrl) for own in destinations)
        if self.events_credentials and not has_url:
            raise FedPromptError("--events-credentials needs a URL. Give one with --events.")
        if self.api_token_file and not self.api:
            raise FedPromptError("--api-token-file needs an API. Give its port with --api.")
        if (self.tls_cert or self.tls_key) and not self.api:
            raise FedPromptError("TLS is for the API. Give --api.")
        return self


class SiteConfig(GalleryConfig):
    """What `fedprompt site` does. Each field is the flag of that name."""

    name: SiteName | None = flag("NAME", "The site's name, which its devices give as --site.")
    mqtt: str = flag("URL", "The broker that its devices reach.", LOCAL_BROKER)
    state: UserPath | None = flag("DIR", "Its gallery. Default: state/site-NAME.")

    @property
    def state_folder(self) -> Path:
        usual = folder_name(str(self.name)).replace("device", "site", 1)
        return self.state or self.home / "state" / usual

    @classmethod
    def flags(cls) -> dict[str, Any]:
        return {key: cls.model_fields[key] for key in cls.own_flags_first()}

    @model_validator(mode="after")
    def _check_together(self) -> SiteConfig:
        if self.name is None:
            raise FedPromptError("The site has no name. Give one, as in --name shop.")
        check_outputs([], [own for own in self.destinations if isinstance(own, Path)])
        return self


def check_outputs(inputs: list[Path], outputs: list[Path]) -> None:
    taken = {path.expanduser().resolve() for path in inputs}
    for path in outputs:
        if path.is_dir():
            raise FedPromptError(f"{path} is a folder. Give the name of a file to write.")
        if path.resolve() in taken:
            raise FedPromptError(f"{path} is named twice, and would be overwritten. Give another.")
        check_replaceable(path.resolve())
        taken.add(path.resolve())
