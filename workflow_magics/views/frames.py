"""A run's calls as a table."""

from typing import TYPE_CHECKING

from workflow_magics.records.state import RunState

if TYPE_CHECKING:
    import pandas

# The types are fixed, so that an empty run has the same, and a measure that is unknown is missing and not 0.
_COLUMNS: dict[str, str | None] = {
    **dict.fromkeys(("label", "phase", "prompt", "status", "cause"), "string"),
    "replayed": "bool",
    "answer": "object",
    "model": "string",
    **dict.fromkeys(("attempts", "turns", "tool_calls"), "int64"),
    "tokens": "Int64",
    "cost": "float64",
    "seconds": "float64",
    "fresh_because": "string",
}


def to_frame(state: RunState) -> "pandas.DataFrame":
    """Makes a DataFrame with one row for each call, in the order that they were made."""
    try:
        import pandas
    except ImportError:
        raise ImportError("Run.to_frame() needs pandas: pip install pandas") from None

    columns = {
        name: pandas.Series([getattr(call, name) for call in state.calls], dtype=kind)
        for name, kind in _COLUMNS.items()
    }
    return pandas.DataFrame(columns).rename_axis("call")
