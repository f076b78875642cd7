"""What a deployment may set in the environment."""

import os
from pathlib import Path

from workflow_magics.api.host import Host
from workflow_magics.budget.quantities import parse_count
from workflow_magics.errors import Refused
from workflow_magics.records.store import Store

DEFAULT_STORE = "workflow-runs"
DEFAULT_SAVED_DEPTH = 1


def model() -> str | None:
    return _setting("WORKFLOW_MODEL")


def store(chosen: str | Path | None) -> Store:
    """Gives the store to use. Its path is absolute, since a script may change directory."""
    return Store(Path(chosen or Host.current.store() or store_setting()).expanduser().absolute())


def store_setting() -> Path:
    return Path(_setting("WORKFLOW_STORE") or DEFAULT_STORE).expanduser()


def agent_ceiling() -> int | None:
    return _count("WORKFLOW_AGENT_CEILING", minimum=1)


def saved_depth() -> int:
    """Gives how many levels of saved workflows a run may have below it."""
    depth = _count("WORKFLOW_SAVED_DEPTH", minimum=0)
    return DEFAULT_SAVED_DEPTH if depth is None else depth


def _count(name: str, minimum: int) -> int | None:
    setting = _setting(name)
    try:
        return parse_count(setting, minimum) if setting else None
    except ValueError as error:
        raise Refused(f"{name} {error}.") from None


def _setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
