"""A snapshot as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fedprompt.broker.monitoring.device_metrics import device_metrics
from fedprompt.broker.monitoring.snapshot import Snapshot


def metrics_of(snapshot: Snapshot) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Metrics(snapshot))
    return generate_latest(registry)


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
            "cameras_down": ("Online devices' cameras without video", snapshot.cameras_down),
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
        yield from device_metrics(snapshot.devices)
