"""What the console's wall costs a device that has six live cameras, played from real footage.

The boxes are the footage's own, so that a small machine keeps up. Everyone is still embedded.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

import av
import httpx
import numpy as np
import psutil
from PIL import Image

from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.tables import aligned
from tests.support.brokers import is_listening
from tests.support.browser import open_browser
from tests.support.waiting import wait_until
from tests.support.web import Request, WebServer

# Each with how many of its frames make one at about `_RATE`.
_CAMERAS = {
    "pets-s2l1/cam1": 1,
    "pets-s2l1/cam2": 1,
    "caviar-leave-shop/cam1": 3,
    "caviar-leave-shop/cam2": 3,
    "mot15-tud-stadtmitte/cam1": 3,
    "mot16-09/cam1": 4,
}
_RATE = 7  # frames a second
_LOOP = 210  # frames
_LOOPS = 20
_WIDEST = 960


def _played(video: Path, step: int, boxes: Path) -> Callable[[Request], None]:
    """Write the true boxes of a loop of the video, and give a route that plays it as MJPEG."""
    jpegs = []
    with av.open(str(video)) as container:
        for frame in islice(container.decode(video=0), 0, step * _LOOP, step):
            scale = min(_WIDEST / frame.width, 1)
            size = {"width": round(scale * frame.width), "height": round(scale * frame.height)}
            pixels = frame.to_ndarray(format="rgb24", **size)
            Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=85)
            jpegs.append(stream.getvalue())
    truth = np.loadtxt(video.with_suffix(".gt.txt"), delimiter=",")
    is_played = ((truth[:, 0] - 1) % step == 0) & (truth[:, 0] <= step * len(jpegs))
    rows = [
        [loop * len(jpegs) + (row[0] - 1) // step + 1, -1, *scale * row[2:6], 1]
        for loop in range(_LOOPS * _LOOP // len(jpegs))
        for row in truth[is_played & (truth[:, 6] > 0)]
    ]
    np.savetxt(boxes, rows, "%g", ",")

    def route(request: Request) -> None:
        request.answer(Content_Type="multipart/x-mixed-replace; boundary=next")
        began = time.monotonic()
        for number in count():
            if request.server.closing.wait(began + number / _RATE - time.monotonic()):
                return
            part = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
            jpeg = jpegs[number % len(jpegs)]
            request.wfile.write(part % (len(jpeg), jpeg))

    return route


@contextmanager
def six_cameras(bundle: Path, footage: Path, folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    """Run a device in a process of its own, and give its URL."""
    routes = {
        f"/{number}": _played(footage / f"{name}.mp4", step, folder / f"{number}.txt")
        for number, (name, step) in enumerate(_CAMERAS.items())
    }
    port = free_port()
    with WebServer(routes) as server:
        lines = [f'bundle = "{bundle.resolve()}"', 'state = "state"', 'events = "events.jsonl"']
        for number, name in enumerate(_CAMERAS):
            lines += [f'[cameras."{name}"]', f'source = "{server.url}/{number}"']
            lines += [f'detections = "{number}.txt"', "lines.middle = [[0.5, 0.95], [0.5, 0.3]]"]
        (config := folder / "device.toml").write_text("\n".join(lines))
        run = [sys.executable, "-c", "from fedprompt.cli.edge import main; main()", "run"]
        flags = ["--config", str(config), "--api", str(port), "--threads", "1"]
        with subprocess.Popen([*run, *flags]) as device:
            try:
                wait_until(lambda: is_listening("127.0.0.1", port))
                yield f"http://127.0.0.1:{port}/", psutil.Process(device.pid)
            finally:
                device.terminate()


def _measured(url: str, device: psutil.Process) -> tuple[int, float]:
    """Give the frames dropped in one loop of the footage, and the device's share of a core."""

    def totals() -> np.ndarray:
        cameras = httpx.get(f"{url}v1/cameras", trust_env=False).json()
        return np.array([sum(own["dropped"] for own in cameras), sum(device.cpu_times()[:2])])

    before = totals()
    time.sleep(_LOOP / _RATE)
    dropped, cpu_s = totals() - before
    return int(dropped), cpu_s * _RATE / _LOOP


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wall", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--pairs", type=int, default=2, help="of loops, closed and open")
    args = parser.parse_args()
    counting = """
        const draw = ImageBitmapRenderingContext.prototype.transferFromImageBitmap;
        window.drawn = 0;
        ImageBitmapRenderingContext.prototype.transferFromImageBitmap = function (bitmap) {
          window.drawn++;
          draw.call(this, bitmap);
        };
    """
    rows = [["the wall", f"dropped of {len(_CAMERAS) * _LOOP}", "cores", "pictures a second, each"]]
    with (
        tempfile.TemporaryDirectory() as folder,
        six_cameras(args.bundle, args.footage, Path(folder)) as (url, device),
        open_browser(Path(folder)) as browser,
    ):
        # It stands for a browser on another machine, so it gets only what the device leaves over.
        for process in psutil.Process(browser.service.process.pid).children(recursive=True):
            for thread in process.threads():
                psutil.Process(thread.id).nice(19)
        browser.set_window_size(1280, 900)
        time.sleep(10)  # for the first people to be embedded
        for is_open in [False, True] * args.pairs:
            browser.get(url if is_open else "about:blank")
            browser.execute_script(counting)
            dropped, cores = _measured(url, device)
            rate = browser.execute_script("return drawn") / len(_CAMERAS) * _RATE / _LOOP
            rows.append(
                ["open" if is_open else "closed", str(dropped), f"{cores:.2f}", f"{rate:.1f}"]
            )
    print(aligned(rows))


if __name__ == "__main__":
    main()
