"""`fedprompt status` and `fedprompt rollback`, which work on an aggregator's state folder."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import FedPromptError

if TYPE_CHECKING:
    from fedprompt.broker.monitoring.snapshot import DeviceView, Snapshot
    from fedprompt.broker.storage.archive import Summary
    from fedprompt.broker.transport.registry import Refusal
    from fedprompt.protocol.mqtt.health import CameraHealth, Health

_SHOWN_DEVICES = 30
_SHOWN_CAMERAS = 30
_SHOWN_LINES = 5


def rollback(
    to: str = flag("ROUND", "A kept round, or `bare` for the untuned bundle.", ...),
    pause: bool = switch("--pause", "Open no round until the next rollback, as with bare."),
    state: Path = options.AGGREGATOR_STATE,
    json: bool = options.JSON,
) -> None:
    """Return every device to an earlier round. Run it on the aggregator's machine.

    Example: fedprompt rollback --to 12 --state state/aggregator
    """
    from fedprompt.broker.monitoring.snapshot import read_snapshot
    from fedprompt.broker.storage.archive import roll_back
    from fedprompt.core.files import is_held
    from fedprompt.formats.prompts import Rollback

    typed = to.strip().lower()
    if typed == "bare":
        request = Rollback(to="bare", paused=True)
    elif typed.isdecimal() and len(typed) < 10:
        request = Rollback(to=int(typed), paused=pause)
    else:
        raise FedPromptError(f"--to {to!r} is not a round. Give its number, or bare.")
    state = state.expanduser()
    read_snapshot(state)  # which only an aggregator's folder has
    number = roll_back(state, request).header.round
    is_running = is_held(state)
    if json:
        print_json({"round": number, **request.model_dump(), "running": is_running})
        return
    restored = "the bundle as exported" if request.to == "bare" else f"round {request.to}"
    when = "now" if is_running else "once `fedprompt serve` runs"
    then = "are paused until the next rollback" if request.paused else "go on from there"
    print(f"Round {number} restores {restored}. Devices get it {when}, and rounds {then}.")


def status(state: Path = options.AGGREGATOR_STATE, json: bool = options.JSON) -> None:
    """Show a fleet's rounds, devices and cameras. Run it on the aggregator's machine.

    Example: fedprompt status --state state/aggregator
    """
    from fedprompt.broker.monitoring.snapshot import read_snapshot

    snapshot = read_snapshot(state)
    if json:
        print_json(snapshot.model_dump(mode="json"))
    else:
        print("\n\n".join([_overview(snapshot), *_tables(snapshot)]))


def _overview(snapshot: Snapshot) -> str:
    from fedprompt.broker.storage.archive import in_words

    if snapshot.running:
        liveness = f"The aggregator is running, with a page at {snapshot.page}"
    else:
        liveness = f"The aggregator is NOT running. This is from {_time(snapshot.at)}."
    lines = [
        f"Fleet {snapshot.fleet}: {snapshot.model}, run {snapshot.run}",
        liveness,
        *(f"Problem: {_printable(problem)}" for problem in snapshot.problems),
        snapshot.doing,
        f"Global prompts: round {snapshot.round}. Rounds kept: {in_words(snapshot.kept_rounds)}.",
        f"Devices: {snapshot.online} of {len(snapshot.devices)} online, "
        f"{snapshot.awaited} awaited. "
        f"Bytes: {snapshot.bytes_received:,} in, {snapshot.bytes_sent:,} out.",
    ]
    return "\n".join(lines)


def _tables(snapshot: Snapshot) -> Iterator[str]:
    from fedprompt.core.tables import aligned

    if devices := sorted(snapshot.devices, key=_most_urgent_first):
        headings = ["device", "link", "this round", "serves", "last check", "note"]
        yield aligned([headings, *map(_device_row, devices[:_SHOWN_DEVICES])])
    if rows := [_software_row(own) for own in devices if own.version]:
        yield aligned(
            [["device", "version", "engine", "tuned against untuned"], *rows[:_SHOWN_DEVICES]]
        )
    if rows := [_health_row(own.id, own.health) for own in devices if own.health]:
        headings = ["device", "gallery matches with", "free disk", "events wait", "failed workers"]
        yield aligned([headings, *rows[:_SHOWN_DEVICES]])
    if rows := _camera_rows(devices):
        headings = ["device", "camera", "state", "frames a second", "dropped"]
        yield aligned([headings, *rows[:_SHOWN_CAMERAS]])
    if len(rows) > _SHOWN_CAMERAS:
        yield f"--json has {len(rows) - _SHOWN_CAMERAS:,} more cameras."
    if snapshot.history:
        headings = ["round", "closed", "updates", "bytes", "loss", "score", "note"]
        yield aligned([headings, *map(_round_row, snapshot.history[-_SHOWN_LINES:])])
    if snapshot.refusals:
        headings = ["refused at", "device", "times", "reason"]
        yield aligned([headings, *map(_refusal_row, snapshot.refusals[:_SHOWN_LINES])])
    if len(devices) > _SHOWN_DEVICES:
        yield f"--json has {len(devices) - _SHOWN_DEVICES:,} more devices."


def _most_urgent_first(device: DeviceView) -> tuple[bool, ...]:
    return device.online, not device.has_trouble, device.part != "awaited"


def _device_row(device: DeviceView) -> list[str]:
    check = device.check
    return [
        device.id,
        "online" if device.online else "offline",
        device.part,
        _prompts(device.serves),
        f"{'passed' if check.passed else 'turned down'} round {check.round}" if check else "",
        _printable(device.note or ""),
    ]


def _software_row(device: DeviceView) -> list[str]:
    gain = device.gain
    return [
        device.id,
        _printable(device.version or ""),
        _printable(device.engine or ""),
        f"{gain.tuned:.1f} against {gain.untuned:.1f}, ± {gain.margin:.1f}" if gain else "",
    ]


def _health_row(device: str, health: Health) -> list[str]:
    return [
        device,
        _prompts(health.gallery),
        "" if health.free_bytes is None else f"{health.free_bytes / 1e9:,.1f} GB",
        "" if health.delivery_delay_s is None else f"{health.delivery_delay_s:,.0f} s",
        _printable(", ".join(health.failed_workers)),
    ]


def _camera_rows(devices: Sequence[DeviceView]) -> list[list[str]]:
    cameras = [(device.id, camera) for device in devices for camera in device.cameras]
    cameras.sort(key=lambda pair: not pair[1].is_down)
    return [
        [device, _printable(own.name), _state_of(own), f"{own.fps:.1f}", f"{own.dropped:,}"]
        for device, own in cameras
    ]


def _state_of(camera: CameraHealth) -> str:
    if camera.ended:
        return "ended"
    if camera.connected and camera.slowed:
        return "slowed by overload"
    if camera.connected and camera.finds_nobody:
        return "motion, but finds nobody"
    return "connected" if camera.connected else "DISCONNECTED"


def _prompts(round_: int | str | None) -> str:
    return f"round {round_}" if isinstance(round_, int) else round_ or ""


def _round_row(summary: Summary) -> list[str]:
    return [
        str(summary.round),
        _time(summary.closed_at),
        str(summary.updates),
        f"{summary.bytes:,}",
        "" if summary.loss is None else f"{summary.loss:.3f}",
        "" if summary.score is None else f"{summary.score:.1f}",
        f"rolled back to {summary.rollback.to}" if summary.rollback else "",
    ]


def _refusal_row(refusal: Refusal) -> list[str]:
    return [_time(refusal.at), refusal.device or "", str(refusal.times), _printable(refusal.reason)]


def _printable(text: str) -> str:
    """A device's words must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
