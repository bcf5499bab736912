"""Clocks that a test can move, in a file that it shares with the device's process.

Run as a module, it is `edge_runtime` or a site on those clocks. The machine's own stay.
"""

import sys
import time

import numpy as np

_real_time = time.time
_real_uptime = time.monotonic


class SimulatedTime:
    """It runs as real time does, and can also leap."""

    def __init__(self, path, mode="w+"):
        self.path = path
        self._shared = np.memmap(path, np.float64, mode, shape=3)  # two offsets, and the boot
        self._skipped_s = 0.0

    def true(self):
        return _real_time() + self._skipped_s

    def wall(self):
        return _real_time() + float(self._shared[0])

    def uptime(self):
        return _real_uptime() + float(self._shared[1])

    def boot(self):
        return str(self._shared[2])

    def skip(self, seconds):
        self._skipped_s += seconds
        self._shared[:2] += seconds

    def set_clock(self, wall=None):
        self._shared[0] = (self.true() if wall is None else wall) - _real_time()

    def reboot(self, off_s):
        """As a board without a battery does."""
        self.skip(off_s)
        self._shared[1:] = 20 - _real_uptime(), self._shared[2] + 1
        self.set_clock(20)


def main():
    from fedprompt.cli import edge
    from fedprompt.cli import main as fedprompt
    from fedprompt.core import uptime
    from fedprompt.edge_runtime.events import file_outputs
    from fedprompt.edge_runtime.video.sources import timing
    from fedprompt.identity import upkeep

    clocks = SimulatedTime(sys.argv.pop(1), "r")
    time.time, uptime.uptime_s, uptime.boot_id = clocks.wall, clocks.uptime, clocks.boot
    # Waits are in real seconds, of which a simulated day has few.
    upkeep._RETENTION_EVERY_S = file_outputs._LONGEST_REST_S = 0.5
    timing.TIMEOUT_S = upkeep._RESCUE_SHOWN_S = 3.0
    (fedprompt if sys.argv[1] == "site" else edge).main()


if __name__ == "__main__":
    main()
