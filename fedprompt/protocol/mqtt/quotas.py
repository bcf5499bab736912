"""What a hosted broker allows one connection."""

import re
from dataclasses import dataclass

from fedprompt.core.errors import FedPromptError

# What arrives counts against the quota too, and most messages are answered.
_SHARE_OF_PUBLISHES = 0.45
_AWS_IOT_HOST = re.compile(r".+\.iot(-fips)?\.[a-z\d-]+\.amazonaws\.com(\.cn)?\.?")


@dataclass(frozen=True, kw_only=True)
class Quotas:
    """A broker's limits, beyond which it discards messages or closes the connection."""

    name: str
    publishes_per_s: int
    topic_bytes: int
    topic_slashes: int

    @property
    def publish_interval_s(self) -> float:
        return 1 / (self.publishes_per_s * _SHARE_OF_PUBLISHES)

    def allows_topic(self, topic: str) -> bool:
        return len(topic.encode()) <= self.topic_bytes and topic.count("/") <= self.topic_slashes

    def check_topic(self, topic: str) -> None:
        if not self.allows_topic(topic):
            raise FedPromptError(
                f"The topic {topic!r} has {len(topic.encode())} bytes and {topic.count('/')} "
                f"slashes, but {self.name} allows {self.topic_bytes} and {self.topic_slashes}. "
                "Shorten the fleet's name, the device's id or the topic of events."
            )


AWS_IOT = Quotas(name="aws-iot", publishes_per_s=100, topic_bytes=256, topic_slashes=7)
QUOTAS = {AWS_IOT.name: AWS_IOT}


def quotas_of_host(host: str) -> Quotas | None:
    return AWS_IOT if _AWS_IOT_HOST.fullmatch(host) else None
