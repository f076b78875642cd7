"""The private parts of libraries that we cannot do without.

Nothing promises that these stay, so `tests/project/test_internals.py` checks each against the installed version.
"""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

_RUNNING_A_CELL = {"run_code", "run_cell_magic", "run_line_magic"}


def instructions_of(function_toolset: Any) -> list[Any]:
    """Gives the texts and functions behind a toolset's instructions. Its public method would run the functions."""
    return list(function_toolset._instructions)


def chosen_id(toolset: Any) -> str | None:
    """Gives the id that the user gave a toolset. The public `id` may also be one made from its server's address."""
    chosen: str | None = toolset._explicit_id
    return chosen


def is_async_tool(toolset_tool: Any) -> bool:
    """Whether a toolset's tool is an async function. A combined toolset hides that in a private wrapper."""
    while hasattr(toolset_tool, "source_tool"):
        toolset_tool = toolset_tool.source_tool
    return bool(getattr(toolset_tool, "is_async", False))


def inside_a_cell() -> bool:
    """Whether IPython is running code further up the stack, as under `%%time` or `%run`. It keeps no note of that."""
    return bool(_shell_methods() & _RUNNING_A_CELL)


def inside_synchronous_run_cell() -> bool:
    """Whether IPython's `run_cell` is preparing a cell that it will drive itself, and not hand to a kernel's loop."""
    return "_run_cell" in _shell_methods()


def swap_module_loader(load: Callable[..., Any]) -> Callable[..., Any]:
    """Has `load` do every import of a module that is not yet loaded, and gives the function that did so before.

    The public hooks see an import begin but not end, or else miss `importlib.import_module`.
    """
    machinery: Any = importlib._bootstrap
    before: Callable[..., Any] = machinery._find_and_load
    machinery._find_and_load = load
    return before


def _shell_methods() -> set[str]:
    """Gives the names of the IPython shell's methods that are on the stack."""
    names, frame = set(), inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == "IPython.core.interactiveshell":
            names.add(frame.f_code.co_name)
        frame = frame.f_back
    return names
