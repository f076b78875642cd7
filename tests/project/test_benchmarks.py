"""The benchmarks still run. Their figures depend on the machine, so none is asserted."""

import subprocess
import sys

import pytest

from benchmarks.rows import ROWS
from tests.support import ROOT

pytestmark = pytest.mark.slow


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")


def test_every_row_gives_a_figure():
    done = benchmarks("--smoke", "--no-peers")
    assert done.returncode == 0, done.stderr
    _, _, *lines = [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line.startswith("|")]
    assert len(lines) >= len(ROWS)
    assert all(figure[0].isdigit() for _, figure in lines)


def test_an_unknown_row_is_refused_before_anything_is_measured():
    done = benchmarks("load", "cals")
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no row cals. Choose from http, capped" in done.stderr
