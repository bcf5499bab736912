"""A loopback proxy that enforces the published quotas of AWS IoT Core on each connection."""

import time
from collections import Counter, defaultdict, deque
from fnmatch import fnmatchcase

from tests.support.narrow_link import UP, NarrowLink

BYTES_PER_S = 512 * 1024
_PUBLISHES_PER_S = 100
_CONNECT, _PUBLISH, _SUBSCRIBE = 1, 3, 8
_HAS_WILL = 0x04


class AwsLimits(NarrowLink):
    """Discards publishes beyond the rate, and hangs up at any other breach.

    `client_ids` are the patterns of a policy.
    """

    def __init__(self, broker, client_ids=("*",)):
        super().__init__(broker, BYTES_PER_S)
        self.breaches = Counter()
        self.policy = client_ids
        self.connected_at = {}  # by client id

    def filter_for_connection(self):
        return _Inspector(self).passes


class _Inspector:
    """Reads the packets of one connection."""

    def __init__(self, proxy):
        self._proxy = proxy
        self._unread = defaultdict(bytearray)
        self._published_at = defaultdict(deque)

    def passes(self, direction, data):
        unread, passed = self._unread[direction], b""
        unread += data
        while bounds := _bounds_of_body(unread):
            start, end = bounds
            packet = bytes(unread[:end])
            del unread[:end]
            if self._admits(direction, packet[0], packet[start:]):
                passed += packet
        return passed

    def _admits(self, direction, first_byte, body):
        kind = first_byte >> 4
        if kind == _CONNECT:
            self._check_connect(body)
        elif kind == _SUBSCRIBE:
            self._check_subscribe(body[2:])
        elif kind == _PUBLISH:
            topic, rest = _text(body)
            self._check_topic(topic)
            self._require(len(rest) - 2 <= 128 * 1024, "payload size")
            self._require(direction != UP or first_byte & 0b110 != 0b100, "QoS 2")
            return self._is_within_rate(direction)
        return True

    def _check_connect(self, body):
        _, rest = _text(body)
        version, flags = rest[:2]
        rest = rest[4:]
        if version == 5:  # for events, which have no will, and no long properties
            rest = rest[1 + rest[0] :]
        client_id, rest = _text(rest)
        self._require(len(client_id.encode()) <= 128, "client id length")
        self._require(any(fnmatchcase(client_id, own) for own in self._proxy.policy), "client id")
        before, now = self._proxy.connected_at.get(client_id), time.monotonic()
        self._proxy.connected_at[client_id] = now
        self._require(before is None or now - before >= 1, "connections a second")
        if flags & _HAS_WILL:
            self._check_topic(_text(rest)[0])

    def _check_subscribe(self, rest):
        count = 0
        while rest:
            topic, rest = _text(rest)
            self._check_topic(topic)
            rest = rest[1:]
            count += 1
        self._require(count <= 8, "subscriptions in a request")

    def _check_topic(self, topic):
        self._require(len(topic.encode()) <= 256 and topic.count("/") <= 7, "topic")

    def _is_within_rate(self, direction):
        recent, now = self._published_at[direction], time.monotonic()
        while recent and now - recent[0] >= 1:
            recent.popleft()
        if len(recent) >= _PUBLISHES_PER_S:
            self._proxy.breaches[f"publishes {direction}"] += 1
            return False
        recent.append(now)
        return True

    def _require(self, holds, limit):
        if not holds:
            self._proxy.breaches[limit] += 1
            raise ConnectionAbortedError(limit)


def _bounds_of_body(unread):
    """Of the first packet, if it is whole."""
    length = 0
    for place, byte in enumerate(unread[1:5]):
        length |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            start = place + 2
            return (start, start + length) if len(unread) >= start + length else None
    return None


def _text(data):
    end = 2 + int.from_bytes(data[:2], "big")
    return data[2:end].decode(), data[end:]
