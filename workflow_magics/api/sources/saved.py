"""Saved workflows: where they are kept, what they may be called, and how deep they may nest."""

import contextlib
import contextvars
import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workflow_magics.api.cells import Body, Cell
from workflow_magics.api.options import deployment
from workflow_magics.errors import Refused
from workflow_magics.runtime.branches.context import call_context
from workflow_magics.spelling import counted, did_you_mean

FOLDER = "workflows"
SUFFIXES = (".ipy", ".json")

_NAME = re.compile(r"\w([\w .-]{0,98}\w)?")


@dataclass(frozen=True)
class SearchPath:
    """Where a run finds saved workflows, fixed as it starts. `root` names the run's own file, if it is there."""

    folder: Path
    root: str | None = None

    @classmethod
    def beside(cls, file: Path | None) -> "SearchPath":
        """Gives the path for a file, so that a saved workflow finds its neighbours wherever it is run from."""
        if file and file.absolute().parent.name == FOLDER:
            return cls(file.absolute().parent, file.stem)
        return cls(Path(FOLDER).absolute())


SEARCH_PATH: contextvars.ContextVar[SearchPath | None] = contextvars.ContextVar("workflow search path", default=None)

RunFlow = Callable[[Body, Any], Awaitable[Any]]
# The current run's way to invoke a saved workflow. A flow cannot import it, since invoking plans flows in turn.
INVOKE: contextvars.ContextVar[Callable[[str, Any, RunFlow], Awaitable[Any]]] = contextvars.ContextVar(
    "workflow invoke"
)


@contextlib.contextmanager
def searching(on: SearchPath) -> Iterator[None]:
    """Sets the search path for what is looked up before a run starts. A run that is under way keeps its own."""
    token = SEARCH_PATH.set(SEARCH_PATH.get() or on)
    try:
        yield
    finally:
        SEARCH_PATH.reset(token)


def search_path() -> SearchPath:
    return SEARCH_PATH.get() or SearchPath.beside(None)


def names() -> list[str]:
    return sorted(
        {path.stem for path in search_path().folder.glob("*") if path.suffix in SUFFIXES and is_name(path.stem)}
    )


def is_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def plain_name(name: object) -> str:
    """Gives a workflow's name without its suffix. A name is never a path, so it cannot lead out of the folder."""
    if not is_name(name):
        raise Refused(
            f"{name!r:.60} cannot name a saved workflow. Use up to 100 letters, digits, - and _, with no folder: "
            f"the file is {FOLDER}/NAME.ipy."
        )
    return re.sub(r"\.(ipy|json)$", "", str(name))


def find(name: object) -> Cell:
    stem, folder = plain_name(name), search_path().folder
    files = [str(name)] if stem != name else [stem + suffix for suffix in SUFFIXES]
    match [folder / file for file in files if (folder / file).is_file()]:
        case [path]:
            return Cell.from_file(path)
        case []:
            hint = did_you_mean(stem, set(names()) - {stem}) or " Save a cell with --save NAME."
            raise Refused(f"There is no saved workflow {name} in {folder}.{hint}")
        case _:
            raise Refused(f"Both {' and '.join(files)} are in {folder}. Name one in full, or remove one.")


def nested(name: object, within: tuple[str, ...] | None = None) -> tuple[str, ...]:
    """Gives the saved workflows that the current code would be inside, once it had entered this one."""
    stem, root, depth = plain_name(name), search_path().root, deployment.saved_depth()
    invoked = (*(call_context().invoked if within is None else within), stem)
    chain = [root, *invoked] if root else list(invoked)
    if stem in chain[:-1]:
        raise Refused(f"saved workflow {stem} may not invoke itself: recursion is refused ({' -> '.join(chain)}).")
    if len(invoked) > depth:
        raise Refused(
            f"saved workflow {stem} is nested too deeply ({' -> '.join(chain)}): a run may have "
            f"{counted(depth, 'level')} of saved workflows below it. Invoke it from the root, "
            "or raise WORKFLOW_SAVED_DEPTH."
        )
    return invoked
