"""A text file opens rightly, or its reader says how to save it."""

# ruff: noqa: RUF001 (the other alphabets are meant)

import codecs

import pytest

from fedprompt.core.errors import FedPromptError
from fedprompt.core.textfiles import read_text

WESTERN = [
    "cat\ncafé",
    "vélo\nsac à dos",
    "Tür\nFußgänger",
    "jää\npyörä",
    "João\naçaí",
    "bus\nragù",
    "dør\næble",
    "name;count\n€10 note;3\nmen\u2019s shoes;5",
    '[cameras."Entrée"]\nsource = "a.mp4"',
]
OTHERS = [
    ("кошка\nсобака", "cp1251"),
    ("кот\nпёс", "cp1251"),
    ("дом\nсклад\nсумка", "cp1251"),
    ("кіт\nїжак", "cp1251"),
    ("cat\ndog\nbicycle\nптица", "cp1251"),
    ('[cameras."Двор"]\nsource = "a.mp4"', "cp1251"),
    ("кошка\nсобака", "koi8-r"),
    ("кошка\nсобака", "cp866"),
    ("γάτα\nσκύλος", "cp1253"),
    ("חתול\nכלב", "cp1255"),
    ("自転車\nトラック", "cp932"),
    ("行人\n汽车", "gbk"),
]
ASCII = ["", "1,-1,794.2,247.5,71.2,174.8,0.9", "+AGE-~{x~}", "\x1b$B"]  # UTF-7, HZ, JIS by chance


@pytest.fixture
def read(tmp_path):
    def saved_and_read(content):
        (tmp_path / "list.txt").write_bytes(content)
        return read_text(tmp_path / "list.txt")

    return saved_and_read


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_unicode_opens_quietly(read, caplog, mark, encoding):
    for text in (*ASCII, *WESTERN, *(text for text, _ in OTHERS)):
        assert read(mark + text.replace("\n", "\r\n").encode(encoding)) == text
    assert not caplog.messages


@pytest.mark.parametrize("text", WESTERN)
def test_western_ansi_opens_and_the_guess_is_told(read, caplog, text):
    assert read(text.replace("\n", "\r\n").encode("cp1252")) == text
    assert "list.txt was read as Western ANSI" in caplog.text


@pytest.mark.parametrize(
    ("text", "encoding"), [*OTHERS, ("cat\ndog", "utf-16-le"), ("cat\ndog", "utf-32")]
)
def test_another_encoding_is_refused(read, text, encoding):
    with pytest.raises(FedPromptError, match=r"list\.txt is not text in .* Save it as UTF-8"):
        read(text.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_cut_within_a_letter_is_refused(read, encoding):
    with pytest.raises(FedPromptError, match="Save it as UTF-8"):
        read("cat\ncafé".encode(encoding)[:-1])


@pytest.mark.parametrize(("text", "encoding"), [("żółw\nkoń", "cp1250"), ("bus\nкола", "cp1251")])
def test_what_passes_for_western_is_not_garbled_in_silence(read, caplog, text, encoding):
    try:
        read(text.encode(encoding))
        told = caplog.text
    except FedPromptError as error:
        told = str(error)
    assert "Save it as UTF-8" in told
