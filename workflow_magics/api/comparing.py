"""`wf.diff`: two runs' answers, paired by their item."""

from pathlib import Path
from typing import TYPE_CHECKING

from workflow_magics.analysis import diff as analysis
from workflow_magics.api import lookup
from workflow_magics.api.handle import Run
from workflow_magics.views import frames

if TYPE_CHECKING:
    import pandas


def diff(a: str | Path | Run, b: str | Path | Run = "last", *, store: str | Path | None = None) -> "pandas.DataFrame":
    """Compare two runs. Gives a DataFrame with a row for each pair of calls, those whose answers changed first.

    `change` is "changed", "only in A", "only in B" or "same", and `asked` names the parts of the request that differ.
    The answer, status, prompt and number of each side's call are in columns that end in `_a` and `_b`.
    """
    before, after = (run if isinstance(run, Run) else lookup.load(run, store=store) for run in (a, b))
    return frames.diff_frame(analysis.diff(before.state, after.state))
