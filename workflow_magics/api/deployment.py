"""What a deployment may set in the environment."""

import os
from pathlib import Path

from workflow_magics.api.host import Host
from workflow_magics.budget.quantities import parse_count
from workflow_magics.errors import Refused
from workflow_magics.records.store import Store

DEFAULT_STORE = "workflow-runs"


def model() -> str | None:
    return _setting("WORKFLOW_MODEL")


def store(chosen: str | Path | None) -> Store:
    """Absolute, since a script may change directory."""
    path = chosen or Host.current.store() or _setting("WORKFLOW_STORE") or DEFAULT_STORE
    return Store(Path(path).expanduser().absolute())


def agent_ceiling() -> int | None:
    setting = _setting("WORKFLOW_AGENT_CEILING")
    try:
        return parse_count(setting) if setting else None
    except ValueError as error:
        raise Refused(f"WORKFLOW_AGENT_CEILING {error}.") from None


def _setting(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None
