"""The benchmarks still run. Their figures depend on the machine, so none is asserted."""

import pstats
import re
import subprocess
import sys

import pytest

from benchmarks.rows import ROWS
from tests.support import ROOT

pytestmark = pytest.mark.slow


def benchmarks(*arguments, module="benchmarks"):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")


def test_every_row_gives_a_figure():
    done = benchmarks("--smoke")
    assert done.returncode == 0, done.stderr
    _, _, *lines = [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line.startswith("|")]
    assert len(lines) >= len(ROWS)
    assert all(figure[0].isdigit() for _, figure in lines)


def test_one_row_through_http_can_be_profiled_alone(tmp_path):
    done = benchmarks("messages-tools", "--smoke", "--profile", tmp_path / "profiles")
    assert done.returncode == 0, done.stderr
    (profile,) = (tmp_path / "profiles").iterdir()
    functions = pstats.Stats(str(profile)).get_stats_profile().func_profiles
    assert (profile.name, functions["look_up"].ncalls) == ("messages-tools.prof", "30")  # without the warm-up's


def test_an_unknown_row_is_refused_before_anything_is_measured():
    done = benchmarks("load", "cals")
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no row cals. Choose from chat-text, chat-schema" in done.stderr


def test_a_feature_is_timed_through_each_door():
    done = benchmarks("ask", "--small", module="benchmarks.doors")
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"\| ask \| 20( \| [\d.]+, [\d.]+){3} \|", done.stdout.splitlines()[-1])
