"""An index with the prompts that made its vectors."""

from weakref import WeakKeyDictionary

import numpy as np

from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime.gallery.crops import version_of
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.database import Database
from fedprompt.identity.index import EmbeddingIndex
from fedprompt.identity.nearest import VectorTable

_DRAWN = 6

_drawn: WeakKeyDictionary[Embedder, np.ndarray] = WeakKeyDictionary()


class PromptedIndex(EmbeddingIndex):
    """An index whose `embedder` never swaps."""

    def __init__(
        self, database: Database, embedder: Embedder, table: VectorTable | None = None
    ) -> None:
        self.embedder = embedder
        table = VectorTable(embedder.width) if table is None else table
        super().__init__(database, version_of(embedder), table, _drawn_strangers(embedder))


def _drawn_strangers(embedder: Embedder) -> np.ndarray:
    """For an empty gallery. Drawings are more alike than people, so this errs towards unknown."""
    if embedder not in _drawn:
        _drawn[embedder] = embedder(draw_strangers(_DRAWN))
    return _drawn[embedder]
