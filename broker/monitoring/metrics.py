"""A snapshot as Prometheus metrics: the fleet's, each device's and each camera's."""

from collections.abc import Iterator, Sequence
from typing import Literal

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fedprompt.broker.monitoring.snapshot import DeviceView, Snapshot

MAX_LABELLED_DEVICES = 1000  # every label is a series that Prometheus must keep

_BARE = -1
_DEVICE_GAUGES = {
    "online": "1 if the device is online",
    "serving_round": "The round of its live prompts; -1 for the bare backbone",
    "gallery_round": "The round that its gallery matches with; -1 for the bare backbone",
    "failed_workers": "Its workers that are failing now",
    "disk_free_bytes": "Free space on the disk of its state folder",
    "delivery_delay_seconds": "How long its oldest undelivered event has waited",
    "tuned_score": "What it serves, on its held-out data, in percent",
    "untuned_score": "Its bundle as exported, on the same data",
}


def metrics_of(snapshot: Snapshot) -> bytes:
    return generate_latest(_Metrics(snapshot))


class _Metrics(Collector):
    """The collector of one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        snapshot = self._snapshot
        scores = [summary.score for summary in snapshot.history if summary.score is not None]
        checks = [device.check for device in snapshot.devices if device.online and device.check]
        failed = sum(not check.passed for check in checks)
        gauges: dict[str, tuple[str, float | None]] = {
            "healthy": ("1 if the broker, the disk and every worker work", not snapshot.problems),
            "round": ("The round of the global prompts", snapshot.round),
            "devices_online": ("Devices that are online", snapshot.online),
            "devices_awaited": ("Devices that the open round waits for", snapshot.awaited),
            "devices_kept_old_prompts": ("Online devices whose last check failed", failed),
            "cameras_down": (
                "Cameras without video, or whose device is offline",
                snapshot.cameras_down,
            ),
            "score": ("The devices' mean held-out score", scores[-1] if scores else None),
        }
        if snapshot.history:
            last = snapshot.history[-1]
            gauges |= {
                "last_round_timestamp_seconds": ("When the last round closed", last.closed_at),
                "last_round_seconds": ("How long it was open", last.seconds),
                "last_round_updates": ("Updates that it counted", last.updates),
                "loss": ("The devices' mean loss in it", last.loss),
            }
        counters = {
            "received_bytes": ("Payload bytes from devices", snapshot.bytes_received),
            "sent_bytes": ("Payload bytes to the broker", snapshot.bytes_sent),
            "refusals": ("Refused updates and messages", snapshot.refusal_count),
        }
        for name, (meaning, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"fedprompt_{name}", meaning, float(value))
        for name, (meaning, count) in counters.items():
            yield CounterMetricFamily(f"fedprompt_{name}", meaning, count)
        yield from _device_metrics(snapshot.devices)


def _device_metrics(devices: Sequence[DeviceView]) -> Iterator[Metric]:
    """In a fleet beyond the limit, those in trouble come first."""
    shown = sorted(devices, key=lambda device: (not device.has_trouble, device.online))
    del shown[MAX_LABELLED_DEVICES:]
    gauges = {
        name: GaugeMetricFamily(f"fedprompt_device_{name}", meaning, labels=["device"])
        for name, meaning in _DEVICE_GAUGES.items()
    }
    for device in shown:
        for name, value in _values_of(device).items():
            if value is not None:
                gauges[name].add_metric([device.id], value)
    yield from gauges.values()
    labels = ["device", "version", "engine"]
    software = GaugeMetricFamily("fedprompt_device_info", "Always 1", labels=labels)
    for device in shown:
        software.add_metric([device.id, device.version or "", device.engine or ""], 1)
    yield software
    yield from _camera_metrics(shown)


def _values_of(device: DeviceView) -> dict[str, float | None]:
    values: dict[str, float | None] = {"online": device.online}
    if device.online:
        values["serving_round"] = _as_number(device.serves)
    if gain := device.gain:
        values |= {"tuned_score": gain.tuned, "untuned_score": gain.untuned}
    if health := device.health:
        values["gallery_round"] = _as_number(health.gallery)
        values["failed_workers"] = len(health.failed_workers)
        values["disk_free_bytes"] = health.free_bytes
        values["delivery_delay_seconds"] = health.delivery_delay_s
    return values


def _camera_metrics(devices: Sequence[DeviceView]) -> list[Metric]:
    labels = ["device", "camera"]
    connected = GaugeMetricFamily(
        "fedprompt_camera_connected", "1 if the camera gives video", labels=labels
    )
    fps = GaugeMetricFamily(
        "fedprompt_camera_frames_per_second", "Frames processed a second", labels=labels
    )
    dropped = CounterMetricFamily(
        "fedprompt_camera_dropped_frames", "Frames that were never processed", labels=labels
    )
    blind = GaugeMetricFamily(
        "fedprompt_camera_finds_nobody", "1 if it shows motion and finds nobody", labels=labels
    )
    for device in devices:
        # By name, as a series that came twice could spoil the whole scrape.
        for camera in {own.name: own for own in device.cameras if not own.ended}.values():
            connected.add_metric([device.id, camera.name], camera.connected)
            fps.add_metric([device.id, camera.name], camera.fps)
            dropped.add_metric([device.id, camera.name], camera.dropped)
            blind.add_metric([device.id, camera.name], camera.finds_nobody)
    return [connected, fps, dropped, blind]


def _as_number(round_: int | Literal["bare"] | None) -> int | None:
    return _BARE if round_ == "bare" else round_
