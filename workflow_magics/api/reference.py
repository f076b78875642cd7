"""The reference of flags, written from the options model for `%%workflow?` and for the docs."""

import itertools
from collections.abc import Collection, Iterator

from workflow_magics.api.flags import flag
from workflow_magics.api.options import ALIASES, Options, value_name


def as_text(without: Collection[str] = ()) -> str:
    return "\n\n".join(
        "\n".join([f"{group}:", *(f"  {usage:<28}{meaning}" for usage, meaning in rows)])
        for group, rows in _groups(without)
    )


def as_markdown() -> str:
    lines = ["| | Flag | Meaning |", "|---|---|---|"]
    for group, rows in _groups():
        for index, (usage, meaning) in enumerate(rows):
            cells = ["" if index else f"**{group}**", f"`{usage}`", meaning]
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def _groups(without: Collection[str] = ()) -> Iterator[tuple[str | None, list[tuple[str, str]]]]:
    aliases = {option: f". Also {flag(alias)}" for alias, option in ALIASES.items()}
    shown = (item for item in Options.model_fields.items() if item[0] not in without)
    for group, fields in itertools.groupby(shown, lambda item: item[1].title):
        rows = [
            (f"{flag(name)} {value_name(name)}".strip(), f"{field.description}{aliases.get(name, '')}")
            for name, field in fields
        ]
        yield group, rows
