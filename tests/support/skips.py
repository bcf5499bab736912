"""A pytest plugin for CI, where a test that skips for an unexpected reason fails instead."""

import os
import platform
import re

import pytest

SWITCH = "FEDPROMPT_STRICT_SKIPS"

_EXPECTED = [
    "needs a GPU",
    "needs a processor with bf16",
    "needs (cuda|tensorrt): ",
    "needs Market-1501",
    "needs the weights of CLIP",  # which the model hub may not serve
    "needs rabbitmq-server",
    "needs to mount a tmpfs",  # a container may have no right to these three
    "needs the right to run `unshare",
    "needs unshare",
    "needs root",
    "needs the changes to be committed",
    "run it with `make soak`",
    "this build of PyAV has SRT",
]
if platform.machine() != "x86_64":
    _EXPECTED += [
        "needs TensorRT for RTX",
        "needs docker-compose",
        "needs Firefox",
        "needs MediaMTX",
        "needs Python 3.14",
    ]
if not os.environ.get("FEDPROMPT_DATA"):
    _EXPECTED.append("needs .* in the folder that FEDPROMPT_DATA names")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _judged((yield))


def _judged(report):
    """The report is changed where it is made, so this also holds in pytest-xdist's workers."""
    if os.environ.get(SWITCH) and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not any(re.match(expected, reason) for expected in _EXPECTED):
            report.outcome = "failed"
            report.longrepr = f"Unexpected skip: {reason}. Provide that, or list it in {__file__}."
    return report
