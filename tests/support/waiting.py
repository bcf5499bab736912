import time

PATIENCE_S = 90


def wait_until(condition, describe=lambda: "", timeout_s=PATIENCE_S, pause_s=0.02):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {timeout_s} s.\n{describe()}"
        time.sleep(pause_s)
    return result
