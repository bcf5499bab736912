"""Splitting what a device has learnt into the fleet's shared part and the site's own.

Long tuning at one site harms others, while a part of the same change does not, as with weight
interpolation in WiSE-FT (Wortsman et al., 2022). So a device sends only a share of the way from
the bundle's first tensors to its tuned ones. It keeps the rest, and adds that to the fleet's
prompts whenever it tunes or serves. Each round then moves every site's tensors by that share
towards the fleet's mean, and a lone device loses nothing.
"""

from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors, prefixed, under
from fedprompt.methods.fedbprompt.neck import VARIATION, as_covariance, blended, from_covariance


def with_own_part(shared: Prompts, local_state: Tensors | None) -> Prompts:
    """Add the site's own part to the fleet's prompts. Without one, they are returned."""
    if not (own := under(_prefix(shared), local_state or {})):
        return shared
    whole = {
        name: part if name == VARIATION else shared.tensors[name] + part
        for name, part in own.items()
    }
    return Prompts.create(shared.header, shared.tensors | whole)


def split_off_own_part(
    tuned: Tensors, first: Tensors, share: float, start: Prompts
) -> tuple[Tensors, Tensors]:
    """Return the tensors to send, and the local state that holds the rest.

    Only tensors that `first` has are split. `start` is what tuning began from, with the own part.
    """
    own = {name: (1 - share) * (tuned[name] - first[name]) for name in first if name != VARIATION}
    shared = tuned | {name: tuned[name] - part for name, part in own.items()}
    if VARIATION in first:
        # Variations do not add up, so a site keeps its own whole. The shared one must go on
        # damping what the first did, which only the wholly tuned features are rid of.
        own[VARIATION] = from_covariance(as_covariance(tuned), start.tensors)[VARIATION]
        shared[VARIATION] = blended(first[VARIATION], tuned[VARIATION], share)
    return shared, as_own_part(own, start)


def as_own_part(tensors: Tensors, start: Prompts) -> Tensors:
    """Name tensors as the local state that `with_own_part` reads."""
    return prefixed(_prefix(start), tensors)


def _prefix(prompts: Prompts) -> str:
    """A new run or a rollback withdraws all that was learnt, the site's own part included."""
    return f"own/{prompts.header.run}/{prompts.header.rollbacks}/"
