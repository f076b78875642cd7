"""`{steps.plan.output}` and the like. One pass, so that an answer's own braces are never expanded."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

PLACEHOLDER = re.compile(r"\{([A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]++)*+)\}")

Path = tuple[str, ...]
Values = Mapping[str, Any]


class Missing(LookupError):
    """The placeholder's root is known, but the rest of its path leads nowhere."""


def paths(text: str) -> list[Path]:
    return [tuple(found.split(".")) for found in PLACEHOLDER.findall(text)]


def whole(text: str) -> Path | None:
    """Gives the path, if the text is one placeholder and nothing else."""
    match = PLACEHOLDER.fullmatch(text.strip())
    return tuple(match[1].split(".")) if match else None


def written(path: Path) -> str:
    return "{" + ".".join(path) + "}"


def lookup(path: Path, values: Values) -> Any:
    """Gives the value at a path. Everything inside a null is null, so a skipped step reads as empty at any depth."""
    found: Any = values
    for step in path:
        if found is None:
            break
        if isinstance(found, Mapping) and step in found:
            found = found[step]
        elif isinstance(found, list) and step.isdigit() and len(step) < 10 and int(step) < len(found):
            found = found[int(step)]
        elif isinstance(found, list) and step == "length":
            found = len(found)
        else:
            raise Missing(f"{written(path)} has no value: there is no {step!r} there")
    return found


def missing(text: str, values: Values) -> list[str]:
    """Gives a sentence for each of the text's placeholders that has no value."""
    found: list[str] = []
    fill(text, values, found.append)
    return found


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fill(text: str, values: Values, on_missing: Callable[[str], None]) -> str:
    """Fills in the placeholders. Braces round anything that is not one of the roots in `values` are prose."""

    def replacement(match: re.Match[str]) -> str:
        path = tuple(match[1].split("."))
        try:
            return as_text(lookup(path, values)) if path[0] in values else match[0]
        except Missing as error:
            on_missing(str(error))
            return match[0]

    return PLACEHOLDER.sub(replacement, text)
