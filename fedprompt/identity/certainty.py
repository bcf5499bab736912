"""How sure a gallery is that two of a person's tracks belong together."""

from fedprompt.core.vectors import logistic
from fedprompt.identity.evidence import Evidence


def certainty(evidence: Evidence, first: int, second: int) -> float:
    """The probability that two rows show one person, from those two alone.

    Against the person's other tracks, each of two merged people would vouch for themselves.
    """
    if evidence.tracks[first].is_confirmed and evidence.tracks[second].is_confirmed:
        return 1.0
    return float(logistic(evidence.log_odds([first], [second])))
