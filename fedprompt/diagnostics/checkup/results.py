"""What a check found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.engines.base import NotHereError


@dataclass(frozen=True)
class Result:
    """One line of the report."""

    check: str
    verdict: Literal["passed", "failed", "skipped"]
    detail: str

    def __str__(self) -> str:
        verdict = "FAILED" if self.verdict == "failed" else self.verdict
        return f"{verdict:9}{self.check}: {self.detail}"


class SkippedError(Exception):
    """A check needs something that this machine lacks."""


def attempt(check: str, work: Callable[[], str]) -> Result:
    """Run a check, which returns what it measured, or raises."""
    try:
        return Result(check, "passed", work())
    except SkippedError as error:
        return Result(check, "skipped", str(error))
    except NotHereError as error:
        return Result(check, "skipped", error.cause)
    except FedPromptError as error:
        return Result(check, "failed", str(error))
    except Exception as error:  # a driver's or a library's, which is what the report is for
        return Result(check, "failed", f"{type(error).__name__}: {first_line(error)}")
