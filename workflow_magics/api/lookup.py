"""Finding a run by id, by unique prefix, or as `last`."""

from collections.abc import Iterable
from pathlib import Path

from workflow_magics.api import deployment
from workflow_magics.api.handle import Run
from workflow_magics.errors import Refused
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.store import RunFolder, Store

# This process's runs. Only the live ones are held, so that a long-lived kernel does not keep every answer.
_paths: list[Path] = []
_live: dict[Path, Run] = {}


def began(run: Run) -> None:
    _paths.append(run.path)
    _live[run.path] = run


def settled(run: Run) -> None:
    del _live[run.path]


def load(run: str = "last", *, store: str | Path | None = None) -> Run:
    """One run, by id or unique prefix. `last` is this kernel's latest, or else the store's."""
    searched = deployment.store(store)
    own = [path for path in _paths if (store is None or path.parent == searched.path) and path.is_dir()]
    path = _last(searched, own) if run == "last" else _named(run, searched, own)
    if path in _live:
        return _live[path]
    folder = RunFolder(path)
    try:
        return Run(folder, folder.read())
    except UnreadableJournal as error:
        raise Refused(f"Run {folder.id} cannot be read: {error}.") from None


def _last(store: Store, own: list[Path]) -> Path:
    if own:
        return own[-1]
    if ids := store.run_ids():
        return store.path / ids[-1]
    raise Refused(f"There is no run in {store.path}. For another folder, pass store=.")


def _named(prefix: str, store: Store, own: list[Path]) -> Path:
    """In the store, or else among this process's runs, which may have been given another."""

    def matching(paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if path.name.startswith(str(prefix).strip())]

    matches = matching(store.path / run_id for run_id in store.run_ids()) or matching(own)
    if not matches:
        raise Refused(f"There is no run {prefix} in {store.path}. For another folder, pass store=.")
    if len(matches) > 1:
        raise Refused(f"{prefix} matches {len(matches)} runs, the latest {matches[-1].name}. Give more of the id.")
    return matches[0]
