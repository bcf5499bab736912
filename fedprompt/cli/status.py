"""`fedprompt status`"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from fedprompt.cli import options
from fedprompt.cli.app import print_json

if TYPE_CHECKING:
    from fedprompt.broker.monitoring.snapshot import DeviceView, Snapshot

_SHOWN_DEVICES, _SHOWN_LINES = 30, 5


def status(
    state: options.AggregatorState = options.DEFAULT_STATE, json: options.Json = False
) -> None:
    """Show a fleet's rounds, devices and refusals, on the aggregator's machine.

    Example: fedprompt status --state state/aggregator
    """
    from fedprompt.broker.monitoring.snapshot import read_snapshot

    snapshot = read_snapshot(state)
    if json:
        print_json(snapshot.model_dump(mode="json"))
    else:
        print("\n\n".join(part for part in _parts(snapshot) if part))


def _parts(now: Snapshot) -> list[str]:
    from fedprompt.broker.storage.archive import in_words
    from fedprompt.core.tables import aligned

    running = f"The aggregator is running, with a page at {now.page}"
    head = [
        f"Fleet {now.fleet}: {now.model}, run {now.run}",
        running if now.running else f"The aggregator is NOT running. This is from {_time(now.at)}.",
        *(f"Problem: {problem}" for problem in now.problems),
        now.doing,
        f"Global prompts: round {now.round}. Rounds kept: {in_words(now.kept_rounds)}.",
        f"Devices: {now.online} of {len(now.devices)} online, {now.awaited} awaited. "
        f"Bytes: {now.bytes_received:,} in, {now.bytes_sent:,} out.",
    ]
    ordered = sorted(now.devices, key=lambda d: (not d.note, d.online, d.part != "awaited"))
    devices = [_device_row(device) for device in ordered[:_SHOWN_DEVICES]]
    rounds = [
        [
            *(str(r.round), _time(r.closed_at), str(r.updates), f"{r.bytes:,}"),
            "" if r.loss is None else f"{r.loss:.3f}",
            "" if r.score is None else f"{r.score:.1f}",
            f"rolled back to {r.rollback.to}" if r.rollback else "",
        ]
        for r in now.history[-_SHOWN_LINES:]
    ]
    refusals = [
        [_time(r.at), r.device or "", str(r.times), _printable(r.reason)]
        for r in now.refusals[:_SHOWN_LINES]
    ]
    tables = (
        (["device", "link", "this round", "serves", "last check", "note"], devices),
        (["round", "closed", "updates", "bytes", "loss", "score", "note"], rounds),
        (["refused at", "device", "times", "reason"], refusals),
    )
    more = len(ordered) - _SHOWN_DEVICES
    return [
        "\n".join(head),
        *(aligned([headings, *rows]) for headings, rows in tables if rows),
        f"--json has {more:,} more devices." if more > 0 else "",
    ]


def _device_row(device: DeviceView) -> list[str]:
    check, serves = device.check, device.serves
    return [
        device.id,
        "online" if device.online else "offline",
        device.part,
        f"round {serves}" if isinstance(serves, int) else serves or "",
        f"{'passed' if check.passed else 'turned down'} round {check.round}" if check else "",
        _printable(device.note or ""),
    ]


def _printable(text: str) -> str:
    """A device's words must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
