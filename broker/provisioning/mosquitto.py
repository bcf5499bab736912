"""Mosquitto's configuration and ACL. Names reach them only percent-encoded, inside topics."""

from collections.abc import Mapping
from pathlib import Path

from fedprompt.protocol.mqtt.credentials import AUTHORITY
from fedprompt.protocol.mqtt.defaults import MAX_PAYLOAD_BYTES
from fedprompt.protocol.mqtt.topics import Topics, event_topic

CONFIGURATION = "mosquitto.conf"
ACL = "acl"
BROKER_CERTIFICATE = "broker.crt"
BROKER_KEY = "broker.key"

_NOTICE = "# `fedprompt provision` rewrites this file."


def configuration(folder: Path, listen: str | None, port: int) -> str:
    return f"""{_NOTICE}
listener {port} {listen or ""}
cafile {folder / AUTHORITY}
certfile {folder / BROKER_CERTIFICATE}
keyfile {folder / BROKER_KEY}
require_certificate true
use_identity_as_username true
allow_anonymous false
acl_file {folder / ACL}
max_packet_size {MAX_PAYLOAD_BYTES}
set_tcp_nodelay true
"""


def acl(
    topics: Topics,
    aggregator: str,
    devices: Mapping[str, str],
    share: bool,
    events: str | None = None,
    listener: str | None = None,
) -> str:
    """`devices` maps ids to the names in their certificates. Anyone else has no rights."""
    lines = [_NOTICE, *_rights(aggregator, [topics.from_devices], [topics.from_aggregator])]
    for device, user in devices.items():
        reads = topics.read_by(device)
        writes = [topics.status(device), topics.update(device)]
        if share:
            reads.append(topics.all_sightings)
            writes.append(topics.sightings(device))
        if events:
            writes.append(event_topic(events, device))
        lines += _rights(user, reads, writes)
    if events and listener:
        lines += _rights(listener, [event_topic(events, None)], [])
    return "\n".join(lines) + "\n"


def _rights(user: str, reads: list[str], writes: list[str]) -> list[str]:
    return [
        f"\nuser {user}",
        *(f"topic read {topic}" for topic in reads),
        *(f"topic write {topic}" for topic in writes),
    ]
