from tests.reference.pages import FOLDER, WRITERS, text_of

for name in WRITERS:
    (FOLDER / name).write_text(text_of(name), encoding="utf-8")
