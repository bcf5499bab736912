"""Counting what devices really send, by listening on the broker."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.link import Link, Message
from fedprompt.protocol.mqtt.topics import Topics


@contextmanager
def bytes_sent(address: Address, topics: Topics) -> Iterator[Counter[str]]:
    """Give payload bytes by device, which grow while the block runs."""
    sent: Counter[str] = Counter()
    done = threading.Event()

    def count(link: Link) -> None:
        while (event := link.next_event(0.1)) or not done.is_set():
            if isinstance(event, Message):
                sent[topics.sender(event.topic)[0]] += len(event.payload)

    with Link(address, [topics.from_devices]) as link:
        counter = threading.Thread(target=count, args=(link,))
        try:
            counter.start()  # it waits for the thread, so a Ctrl-C may well land in it
            yield sent
        finally:
            done.set()
            if counter.is_alive():
                counter.join()
