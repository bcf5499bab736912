"""Embedding with the prompts that the site has picked, whichever this device serves."""

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.crops.embedding import CropEmbedder, version_of
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.formats.prompts import Prompts
from fedprompt.protocol.sync import Reply
from fedprompt.site.calls import Site


class Follower:
    """Moves a gallery's crops to the site's prompts, and has them made ready for its next."""

    def __init__(self, crops: CropEmbedder) -> None:
        self.problem: str | None = None
        self._crops = crops
        crops.pinned = crops.matching  # until the site has spoken

    def follow(self, reply: Reply, site: Site) -> None:
        crops = self._crops
        if reply.matching is None:
            return
        if reply.fingerprint != crops.live.bundle.manifest.fingerprint:
            self.problem = (
                f"The site matches with another bundle than {crops.live.bundle.folder}, so it can "
                "link none of these tracks. Give all of its devices the same --bundle."
            )
            return
        self.problem = None
        if reply.matching != version_of(crops.matching):
            crops.pinned = self._fetched(reply.matching, site)
            crops.move_to(crops.pinned)
        crops.pinned = self._fetched(reply.next or reply.matching, site)

    def with_prompts(self, digest: str) -> Embedder:
        """Give an embedder that never swaps, with prompts that this device has at hand."""
        if not (embedder := self._at_hand(digest)):
            raise FedPromptError("The device has moved on to other prompts.")
        return embedder

    def _at_hand(self, digest: str) -> Embedder | None:
        crops = self._crops
        for own in (crops.matching, crops.pinned):
            if own and version_of(own) == digest:
                return own
        live = crops.live.trying(crops.live.prompts)
        return live if version_of(live) == digest else None

    def _fetched(self, digest: str, site: Site) -> Embedder:
        if embedder := self._at_hand(digest):
            return embedder
        live, content = self._crops.live, site.prompts(digest).content
        embedder = live.trying(
            (content and Prompts.decode(content, "The site's prompts", live.bundle)) or None
        )
        if version_of(embedder) != digest:
            raise FedPromptError("The site's prompts are not those that it names. Restart it.")
        return embedder
