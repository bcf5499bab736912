from dataclasses import dataclass

import pytest

from tests.reference.markdown import default_and_meaning, table
from tests.reference.pages import FOLDER, WRITERS, text_of
from tests.reference.source import field_of


@pytest.mark.parametrize("name", WRITERS)
def test_a_page_is_current(name):
    stored = (FOLDER / name).read_text(encoding="utf-8")
    assert stored.splitlines() == text_of(name).splitlines(), "Run `make reference`."


def test_a_field_without_a_docstring_is_refused():
    @dataclass
    class Bare:
        count: int

    with pytest.raises(AssertionError, match=r"Bare\.count has no help text"):
        field_of(Bare, "count")


def test_a_default_in_words_moves_to_its_column():
    row = default_and_meaning("", "With --ray, a|b. Default: mqtt://hub, or none.")
    last_line = table(["default", "meaning"], [row]).splitlines()[-1]
    assert last_line == r"| `mqtt://hub`, or none | With `--ray`, a\|b. |"
