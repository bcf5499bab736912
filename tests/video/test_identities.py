"""`edge_runtime run --source`, on synthetic video."""

import json
from pathlib import Path

import av
import pytest

from fedprompt.edge_runtime.video import given
from fedprompt.identity.store.database import Database
from tests.support.scenes import Walk, film, ids_of_people
from tests.support.tiny import loud_prompts

EACH = "--source {0}={0}.mkv --detections {0}.txt --mot-out {0}.mot"
RUN = "edge_runtime run --id hall --engine cpu"


def watch(command, *names, more=()):
    flags = [word for name in names for word in EACH.format(name).split()]
    return [json.loads(line) for line in command(RUN, *flags, *more).splitlines()]


def test_ids_hold_across_reentry_two_cameras_a_restart_and_a_prompt_swap(command, bundle):
    door = film(Path("door.mkv"), Walk(0, 1), Walk(1, 1, lane=1), Walk(0, 60, lane=3))
    yard = film(Path("yard.mkv"), Walk(1, 30), Walk(2, 30, lane=1))
    events = watch(command, "door", "yard")
    at_door, in_yard = ids_of_people("door.mot", door), ids_of_people("yard.mot", yard)
    known = at_door | in_yard
    assert at_door[1] == in_yard[1]
    assert sorted(map(sorted, known.values())) == [[1], [2], [3]]
    statuses = [(e["camera"], e["status"]) for e in events if e["event"] == "identified"]
    assert sorted(statuses) == [
        *[("door", "known"), ("door", "new"), ("door", "new")],
        *[("yard", "known"), ("yard", "new")],
    ]

    later = film(Path("later.mkv"), Walk(2, 1), Walk(0, 1, lane=1), Walk(3, 1, lane=2))
    watch(command, "later")
    expected = {2: known[2], 0: known[0], 3: {4}}
    assert ids_of_people("later.mot", later) == expected

    swapped = loud_prompts(bundle, seed=1)
    Path("swapped.safetensors").write_bytes(swapped.content)
    film(Path("wait.mkv"), Walk(0, 1), Walk(0, 300))
    for _ in range(20):  # re-embedding is paced, so it may take several runs
        watch(command, "wait", more=["--prompts", "swapped.safetensors"])
        if Database(Path("state/device-hall/gallery.sqlite")).with_vectors("bare") == []:
            break
    else:
        pytest.fail("The gallery never moved to the new prompts.")
    watch(command, "later", more=["--prompts", "swapped.safetensors"])
    assert ids_of_people("later.mot", later) == expected


def test_two_who_look_the_same_and_are_seen_together_are_two_people(command):
    truth = film(Path("twins.mkv"), Walk(0, 1), Walk(0, 1, lane=1))
    watch(command, "twins")
    assert ids_of_people("twins.mot", truth) == {0: {1, 2}}


def test_a_fast_walker_in_every_fifth_frame_keeps_one_id(command):
    truth = film(Path("a.mkv"), Walk(0, 11, frames=60))
    Path("a.txt").write_text("\n".join(Path("a.txt").read_text().splitlines()[::5]))
    watch(command, "a")
    assert ids_of_people("a.mot", truth) == {0: {1}}
    assert len(Path("a.mot").read_text().splitlines()) >= 10


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ("# frame,id,x1,y1,x2,y2,score", "corners"),
        (",frame,id,left,top,width,height,score", "another order"),
        ("id,frame,left,top,width,height", "another order"),
        ("1,-1,1,025.5,9,32,64,0.9,-1,-1,-1", "thousands"),
    ],
)
def test_detections_that_could_be_misread_are_refused(command, first, words):
    film(Path("a.mkv"), Walk(0, 1))
    Path("a.txt").write_text(f"{first}\n{Path('a.txt').read_text()}")
    assert words in command(RUN, *EACH.format("a").split(), status=1)


def test_detections_that_go_on_past_the_video_are_warned_of(command, monkeypatch):
    warnings = []
    monkeypatch.setattr(given.log, "warning", lambda text, *values: warnings.append(text % values))
    film(Path("a.mkv"), Walk(0, 1))
    watch(command, "a")
    assert not warnings
    Path("a.txt").write_text(Path("a.txt").read_text() + "40,-1,9,9,32,64,0.9,-1,-1,-1\n")
    watch(command, "a")
    assert "a.txt goes on to frame 40, but a has 17" in warnings[0]


def test_the_annotated_video_has_every_frame_and_a_box(command):
    film(Path("a.mkv"), Walk(0, 1))
    watch(command, "a", more=["--video-out", "out/a.mp4"])
    with av.open("out/a.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == 17
    assert frames[5][72, 45:65].mean() > 40 > frames[5][100].mean()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "Frame;ID;X;Y;W;H;Conf\n" + text.replace(",", ";").replace(".", ","),
        lambda text: "".join(reversed(text.replace(",", " ").splitlines(keepends=True))),
        lambda text: text.replace(",-1,", ",7,", 1).replace(",0.9,-1,-1,-1", ""),
    ],
)
def test_detections_as_people_save_them(command, save):
    truth = film(Path("a.mkv"), Walk(0, 1), Walk(1, 1, lane=1))
    watch(command, "a")
    clean = Path("a.mot").read_text()
    Path("a.txt").write_text(save(Path("a.txt").read_text()), newline="")
    watch(command, "a")
    assert sorted(Path("a.mot").read_text().splitlines()) == sorted(clean.splitlines())
    assert len(clean.splitlines()) == len(truth)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--source none.mkv --detections a.txt", "Cannot open none.mkv"),
        ("--source a.txt --detections a.txt", "a.txt"),
        ("--source a.mkv --detector none.onnx", "no detector at none.onnx"),
        ("--source a.mkv --detector a.txt", "a.txt"),
        ("--source a.mkv --detections a.mkv", "a.mkv"),
        ("--source a.mkv --detections a.txt --mot-out a.txt", "would be overwritten"),
        ("--source a.mkv --detections a.txt --video-out a.mkv", "would be overwritten"),
        ("--source a.mkv --source a.mkv --detections a.txt", "one for each source"),
        ("--source x=a.mkv --source x=a.mkv", "one name"),
        ("--source ftp://me:secret@127.0.0.1/a", "unknown kind"),
        ("--source a.mkv --detections a.txt --retention soon", "not a length of time"),
        ("--source a.mkv --detections a.txt --share", "--site"),
        ("--source me:secret@127.0.0.1/live", "rtsp://"),
        ("--source a.mkv --detections a.txt --retention 1M", "not a length of time"),
        ("--mot-out x.txt", "--source"),
    ],
)
def test_mistakes_are_named_and_harm_no_input(command, flags, words):
    film(Path("a.mkv"), Walk(0, 1))
    before = [Path(name).read_bytes() for name in ("a.mkv", "a.txt")]
    message = command(f"{RUN} {flags}", status=1)
    assert words in message.splitlines()[-1] and "secret" not in message
    assert [Path(name).read_bytes() for name in ("a.mkv", "a.txt")] == before
