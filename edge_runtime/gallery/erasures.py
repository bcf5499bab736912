"""Spreading erasures. Any message may be lost, so every device repeats all that it knows of."""

from fedprompt.edge_runtime.gallery.sharing_messages import ERASURES_PER_MESSAGE
from fedprompt.identity.database import Database
from fedprompt.identity.erasing import forgotten, forgotten_here, last_forgotten_row

_MIN_REPEAT_S = 60.0
_REPEAT_S_PER_MESSAGE = 5.0  # so that a long list is repeated less often


class ErasureOutbox:
    """Decides which forgotten fleet ids go into a device's next message."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_row = last_forgotten_row(database)
        self._news: list[str] = []  # forgotten here, and never yet sent
        self._repeats: list[str] = []
        self._repeat_at = float("-inf")

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    @property
    def is_waiting(self) -> bool:
        """Whether it is worth a message of its own."""
        return bool(self._news or self._repeats)

    def repeat_soon(self) -> None:
        self._repeat_at = float("-inf")

    def refresh(self, now: float) -> None:
        """Read the file, where another process may have forgotten someone too."""
        last_row = last_forgotten_row(self._database)
        self._news += forgotten_here(self._database, after=self._last_row, through=last_row)
        self._last_row = last_row
        if now >= self._repeat_at:
            # Those still waiting keep their place, or frequent requests would starve the oldest.
            self._repeats = list(dict.fromkeys(self._repeats + forgotten(self._database)))
            messages = len(self._repeats) / ERASURES_PER_MESSAGE
            self._repeat_at = now + max(_MIN_REPEAT_S, messages * _REPEAT_S_PER_MESSAGE)

    def take(self) -> list[str]:
        """One message's worth. With none waiting, the newest go along once more."""
        if not self.is_waiting:
            return forgotten(self._database, ERASURES_PER_MESSAGE)
        news = self._news[:ERASURES_PER_MESSAGE]
        repeats = self._repeats[: ERASURES_PER_MESSAGE - len(news)]
        del self._news[: len(news)]
        del self._repeats[: len(repeats)]
        return list(dict.fromkeys(news + repeats))
