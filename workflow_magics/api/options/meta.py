"""A run's name, description and planned phases."""

from typing import Any

from workflow_magics.spelling import did_you_mean

_FIELDS = ("name", "description", "phases")


def resolve(meta: Any, name: str | None, description: str | None) -> dict[str, Any]:
    """Gives the run's meta block, or else the defaults. `--name` and `--description` override either."""
    given = {field: text for field, text in (("name", name), ("description", description)) if text is not None}
    if meta is None:
        return {"name": "workflow"} | given
    return meta | given if isinstance(meta, dict) else {}


def problems(meta: Any, name: str | None, description: str | None) -> list[str]:
    if meta is not None and not isinstance(meta, dict):
        return ["invalid meta: it must be an object with a name and a description."]
    resolved = resolve(meta, name, description)
    found = [
        f"meta.{field} is not a field.{did_you_mean(str(field), _FIELDS)}" for field in resolved if field not in _FIELDS
    ]
    found += [
        f"meta.{field} must be a non-empty string."
        for field in ("name", "description")
        if (meta is not None or field in resolved) and not _is_text(resolved.get(field))
    ]
    found += _phase_problems(resolved.get("phases", []))
    return [f"invalid meta: {' '.join(found)}"] if found else []


def _phase_problems(phases: Any) -> list[str]:
    if not isinstance(phases, list | tuple):
        return ['meta.phases must be a list, like [{"title": "review"}].']
    found = []
    for index, phase in enumerate(phases):
        fields = phase if isinstance(phase, dict) else {}
        if not _is_text(fields.get("title")):
            found.append(f"meta.phases[{index}] needs a title.")
        found += [f"meta.phases[{index}].{field} is not a field." for field in fields if field != "title"]
    return found


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())
