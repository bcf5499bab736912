"""`edge_runtime`, which also leaves CAMERA.shown.txt: MOT rows of what each frame showed.

These are the boxes and ids that the annotated video draws. No later revision changes them, no gap
is filled, and a box whose person is not known yet has the id -1.
"""

from collections import defaultdict
from pathlib import Path

from fedprompt.cli.edge import main
from fedprompt.edge_runtime.events.mot import MotSink
from fedprompt.protocol.events import Event, FrameTracked


def shown_rows(event: FrameTracked) -> list[str]:
    """An id that is shown twice in a frame counts for its first box alone, as in `--mot-out`."""
    rows = []
    taken = set()
    for track in event.tracks:
        person = track.person.number if track.person else -1
        left, top, right, bottom = track.box
        box = f"{left + 1:.1f},{top + 1:.1f},{right - left:.1f},{bottom - top:.1f}"
        rows.append(f"{event.picture.number},{-1 if person in taken else person},{box},1\n")
        taken.add(person)
    return rows


if __name__ == "__main__":
    shown = defaultdict[str, list[str]](list)
    write = MotSink.write

    def note_and_write(sink: MotSink, event: Event) -> bool:
        if isinstance(event, FrameTracked):
            shown[event.camera] += shown_rows(event)
        return write(sink, event)

    MotSink.write = note_and_write
    try:
        main()
    finally:
        for camera, own in shown.items():
            Path(f"{camera}.shown.txt").write_text("".join(own))
