"""Saved workflows: where they are kept, what they may be called, and how deep they may nest."""

import contextvars
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workflow_magics.api.cells import Cell
from workflow_magics.api.options import deployment
from workflow_magics.errors import Refused
from workflow_magics.spelling import counted, did_you_mean

FOLDER = "workflows"
SUFFIXES = (".ipy", ".json")

_NAME = re.compile(r"\w([\w .-]{0,98}\w)?")


# The current workflow's way to invoke a saved one. A flow cannot import it, since invoking plans flows in turn.
INVOKE: contextvars.ContextVar[Callable[..., Awaitable[Any]]] = contextvars.ContextVar("workflow invoke")


@dataclass(frozen=True)
class SearchPath:
    """Where a run finds saved workflows, fixed as it starts.

    `root` names the run's own file, if it is there. `invoked` names the saved workflows that led from it to here.
    """

    folder: Path
    root: str | None = None
    invoked: tuple[str, ...] = ()

    @classmethod
    def beside(cls, file: Path | None) -> "SearchPath":
        """Gives the path for a file, so that a saved workflow finds its neighbours wherever it is run from."""
        if file and file.absolute().parent.name == FOLDER:
            return cls(file.absolute().parent, file.stem)
        return cls(Path(FOLDER).absolute())

    def inside(self, name: object) -> "SearchPath":
        """Gives the path of a saved workflow that is invoked from here. Raises `Refused` if it may not be."""
        stem, depth = plain_name(name), deployment.saved_depth()
        invoked = (*self.invoked, stem)
        chain = [self.root, *invoked] if self.root else list(invoked)
        if stem in chain[:-1]:
            raise Refused(f"saved workflow {stem} may not invoke itself: recursion is refused ({' -> '.join(chain)}).")
        if len(invoked) > depth:
            raise Refused(
                f"saved workflow {stem} is nested too deeply ({' -> '.join(chain)}): a run may have "
                f"{counted(depth, 'level')} of saved workflows below it. Invoke it from the root, "
                "or raise WORKFLOW_SAVED_DEPTH."
            )
        return replace(self, invoked=invoked)


def names(folder: Path = Path(FOLDER)) -> list[str]:
    return sorted({path.stem for path in folder.glob("*") if path.suffix in SUFFIXES and is_name(path.stem)})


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


def find(name: object, folder: Path = Path(FOLDER)) -> Cell:
    stem, folder = plain_name(name), folder.absolute()
    files = [str(name)] if stem != name else [stem + suffix for suffix in SUFFIXES]
    match [folder / file for file in files if (folder / file).is_file()]:
        case [path]:
            return Cell.from_file(path)
        case []:
            hint = did_you_mean(stem, set(names(folder)) - {stem}) or " Save a cell with --save NAME."
            raise Refused(f"There is no saved workflow {name} in {folder}.{hint}")
        case _:
            raise Refused(f"Both {' and '.join(files)} are in {folder}. Name one in full, or remove one.")
