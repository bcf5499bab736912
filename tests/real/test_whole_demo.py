"""The demo from end to end, with its real programs, on short days and on real footage."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import av
import pytest
from PIL import Image

from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.errors import FedPromptError
from fedprompt.data.synthetic import draw_site
from fedprompt.demo.pasted import pasted_days
from fedprompt.demo.processes import Processes
from fedprompt.demo.run import Options, run_days
from fedprompt.demo.shop.day import Day
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.diagnostics.scenes.scores import score_site
from fedprompt.formats.prompts import Prompts
from tests.support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.real


def get(port, route):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/v1/{route}") as answer:
        return json.load(answer)


def test_a_site_follows_and_counts_the_shoppers_and_learns_from_them(command, monkeypatch):
    start, prompts_of, shown = Processes.start, {}, []

    def start_and_note(self, name, program, arguments):
        if "--prompts" in arguments:
            prompts_of[name] = arguments[arguments.index("--prompts") + 1].read_bytes()
        start(self, name, program, arguments)

    def show(result):
        shown.extend([result, get(options.port, "report")])

    monkeypatch.setattr(Processes, "start", start_and_note)
    options = Options(out=Path("demo output"), port=free_port())
    days = [Day(1, 20), Day(2, 1)]
    run_days(days, options, show, rounds=1, steps=1)
    result, report = shown
    assert result.synthetic and result.site.idf1 > 70
    assert report["people"] == pytest.approx(result.site.true_people, rel=0.25)
    (door,) = report["lines"]
    assert (door["crossed_in"], door["crossed_out"]) == pytest.approx((20, 20), abs=1)
    assert "did not confirm" not in (options.out / "logs/aggregator.log").read_text()
    assert result.ids[-1] == score_site(read_cameras([options.out / "day2"])).overall
    assert result.model_unchanged and Prompts.load(Path(result.prompts), None).header.round == 1
    assert prompts_of == {"day2-round1": Path(result.prompts).read_bytes()}
    events = map(json.loads, (options.out / "day1/events.jsonl").read_text().splitlines())
    assert {"identified", "crossed"} <= {own["event"] for own in events}
    assert Image.open(result.picture).size == (1280, 720)
    assert "valid" in command("edge_runtime run --check --config", result.config)


def test_too_few_people_to_learn_from_is_an_error_and_not_a_wait(
    model_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("fedprompt.demo.site._NOBODY_TUNES_S", 1)
    draw_site(tmp_path / "people", people=8)
    options = Options(out=tmp_path / "out", backbone=str(model_folder), port=free_port())
    with pytest.raises(FedPromptError, match="too few people"):
        run_days(pasted_days(tmp_path / "people", (2, 2)), options, print, rounds=1, steps=1)


def test_in_a_terminal_it_shows_a_users_videos_until_ctrl_c(real_data, model_folder, tmp_path):
    shutil.copytree(real_data("peers"), tmp_path / "cache")  # the default detector, as if offline
    for name, camera in (('a "door".mp4', "cam1"), ("${yard}.mp4", "cam2")):
        _copy_start(real_data("footage") / "pets-s2l1" / f"{camera}.mp4", tmp_path / name)
    (temporary := tmp_path / "temporary").mkdir()
    port, (_, terminal) = free_port(), (terminals := pty.openpty())
    sources = ["--source", 'door=a "door".mp4', "--source", "yard=${yard}.mp4"]
    flags = ["--backbone", model_folder, "--port", str(port)]
    with (log := tmp_path / "log").open("w") as stream:
        process = subprocess.Popen(
            [sys.executable, "-m", "fedprompt.cli.main", "demo", *sources, *flags],
            stdin=terminal,
            stdout=terminal,
            stderr=stream,
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(temporary)},
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
        )
    try:
        wait_until(lambda: "stays at" in log.read_text(), log.read_text, 3 * PATIENCE_S)
        assert f"Open the console: http://127.0.0.1:{port}" in log.read_text()
        assert [own["name"] for own in get(port, "cameras")] == ["yours/door", "yours/yard"]
        assert int(re.search(rb"People: (\d+)", os.read(terminals[0], 4096))[1]) > 0
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE_S) == 130, log.read_text()
        with pytest.raises(ProcessLookupError):
            os.killpg(process.pid, 0)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        for descriptor in terminals:
            os.close(descriptor)
    assert "Traceback" not in log.read_text() and not list(temporary.glob("fedprompt-demo-*"))
    events = map(json.loads, (tmp_path / "demo-output/events.jsonl").read_text().splitlines())
    assert {own["camera"] for own in events if own["event"] == "identified"} == {"door", "yard"}


def _copy_start(source, target, packets=50):
    with av.open(source) as video, av.open(target, "w") as copy:
        stream = copy.add_stream_from_template(video.streams.video[0])
        for packet in islice(video.demux(video=0), packets):
            packet.stream = stream
            copy.mux(packet)
