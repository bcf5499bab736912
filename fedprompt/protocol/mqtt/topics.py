"""Topic names. A device writes only under its own id, so a broker's ACL can hold it to that."""

import hashlib
import unicodedata
from functools import lru_cache
from urllib.parse import quote, unquote

from fedprompt.core.errors import FedPromptError

DEFAULT_FLEET = "default"
MAX_NAME_BYTES = MAX_NAME_CHARACTERS = 64
EACH_DEVICE = "{device}"
DISCOVERY = "homeassistant"  # the root under which Home Assistant looks for entities
_ROLES_IN_TOPICS = ("device id", "fleet name", "site name")
_OWN_LEVELS = {"devices", "aggregator", "sites"}
_MAX_TOPIC_LENGTH = 256
_RECENT_NAMES = 256  # as an update's chunks all come under one

_JOINERS = "\u200c\u200d"  # of zero width; part of spelling in Persian and in Indic scripts


@lru_cache(_RECENT_NAMES)
def checked_name(name: str, role: str) -> str:
    """Check a name, and spell it one way however it was typed.

    One that enters topics and folders' names is counted in bytes, as brokers and disks count.
    """
    name = unicodedata.normalize("NFC", name).strip()
    visible = "".join(c for c in name if c not in _JOINERS and unicodedata.category(c) != "Zs")
    if role in _ROLES_IN_TOPICS:
        length, limit, unit = len(name.encode(errors="replace")), MAX_NAME_BYTES, "bytes"
    else:
        length, limit, unit = len(name), MAX_NAME_CHARACTERS, "characters"
    if not (visible and visible.isprintable() and length <= limit):
        raise FedPromptError(
            f"The {role} {name[:80]!r} cannot be used. Give 1 to {limit} {unit} of printable text."
        )
    return name


class Topics:
    """The topics of one fleet."""

    def __init__(self, fleet: str = DEFAULT_FLEET) -> None:
        self.fleet = checked_name(fleet, "fleet name")
        root = f"fedprompt/{_level(self.fleet)}"
        self._devices, self._aggregator = f"{root}/devices", f"{root}/aggregator"
        self.hello = f"{self._aggregator}/hello"
        self.prompts = f"{self._aggregator}/prompts"
        self.from_devices = f"{self._devices}/+/+"
        self.from_aggregator = f"{self._aggregator}/#"

    def status(self, device: str) -> str:
        return f"{self._devices}/{_level(device)}/status"

    def update(self, device: str) -> str:
        return f"{self._devices}/{_level(device)}/update"

    def directive(self, device: str) -> str:
        return f"{self._aggregator}/to/{_level(device)}/directive"

    def prompts_for(self, device: str) -> str:
        return f"{self._aggregator}/to/{_level(device)}/prompts"

    def read_by(self, device: str) -> list[str]:
        return [self.hello, self.prompts, self.directive(device), self.prompts_for(device)]

    def sender(self, topic: str) -> tuple[str, bool]:
        """The device that a topic belongs to, and whether it is that of its status."""
        level = topic.removeprefix(f"{self._devices}/").partition("/")[0]
        device = checked_name(unquote(level), "device id")
        is_status = topic.endswith("/status")
        if topic != (self.status if is_status else self.update)(device):
            raise FedPromptError("It is not a device's status or update topic.")
        return device, is_status


class SiteTopics:
    """The topics of one site, which only that site's service and devices may use.

    A `kind` is one or more levels that the site's protocol chooses, such as "tracks". With "#" as
    the kind, a method gives the filter for all of them.
    """

    def __init__(self, site: str, fleet: str = DEFAULT_FLEET) -> None:
        self.site = checked_name(site, "site name")
        self.fleet = checked_name(fleet, "fleet name")
        self._root = f"fedprompt/{_level(self.fleet)}/sites/{_level(self.site)}"
        self.from_devices = f"{self._root}/up/#"
        # Home Assistant takes only ASCII letters, digits, _ and - in its topics and ids.
        self.node_id = f"fedprompt_{hashlib.sha256(self._root.encode()).hexdigest()[:16]}"
        self.written_by_site = [
            f"{self._root}/down/#",
            self.to_all("#"),
            self.public("#"),
            self.discovery("+"),
        ]

    def up(self, device: str, kind: str) -> str:
        """From one device to the site."""
        return f"{self._root}/up/{_level(device)}/{kind}"

    def down(self, device: str, kind: str) -> str:
        """From the site to one device."""
        return f"{self._root}/down/{_level(device)}/{kind}"

    def to_all(self, kind: str) -> str:
        """From the site to each of its devices."""
        return f"{self._root}/all/{kind}"

    def public(self, kind: str) -> str:
        """Counts and health, with no identity in them."""
        return f"{self._root}/public/{kind}"

    def discovery(self, part: str) -> str:
        """Where Home Assistant finds one part of this site."""
        return f"{DISCOVERY}/device/{self.node_id}/{part}/config"

    def read_by(self, device: str) -> list[str]:
        return [self.down(device, "#"), self.to_all("#")]

    def sender(self, topic: str) -> tuple[str, str]:
        """The device that a topic of `from_devices` belongs to, and the message's kind."""
        level, _, kind = topic.removeprefix(f"{self._root}/up/").partition("/")
        device = checked_name(unquote(level), "device id")
        if topic != self.up(device, kind):
            raise FedPromptError("It is not a topic of a device of this site.")
        return device, kind


@lru_cache(_RECENT_NAMES)
def _level(name: str) -> str:
    """Percent-encoded, so that /, + and # in a name stay text."""
    return quote(name, safe="")


def checked_event_topic(topic: str) -> str:
    """A topic for events, of which one level may be {device}."""
    levels = topic.split("/")
    literal = "/".join(level for level in levels if level != EACH_DEVICE)
    if not topic.strip("/"):
        cause = "The topic is missing"
    elif not topic.isprintable() or topic != topic.strip() or len(topic) > _MAX_TOPIC_LENGTH:
        cause = f"The topic must be up to {_MAX_TOPIC_LENGTH} printable characters, unpadded"
    elif set(literal) & set("+#") or topic.startswith("$"):
        cause = "A topic to publish on has no + or #, and does not begin with $"
    elif set(literal) & set("{}"):
        cause = f"Braces in a topic are only for {EACH_DEVICE}, as a whole level"
    elif levels[0] == "fedprompt" and set(levels[2:3]) & _OWN_LEVELS:
        cause = "That topic is the fleet's own"
    elif levels[0] == DISCOVERY:
        cause = "That topic is Home Assistant's, and is read by more than may see events"
    else:
        return topic
    raise FedPromptError(f"{cause}. Give one like shop/events or shop/{EACH_DEVICE}/events.")


def event_topic(topic: str, sender: str | None) -> str:
    """One device's or site's, or with None, the filter that matches everyone's."""
    return topic.replace(EACH_DEVICE, "+" if sender is None else _level(sender))


def folder_name(name: str, kind: str = "device") -> str:
    return f"{kind}-{_level(name)}"
