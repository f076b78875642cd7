"""The files that calls were given. A store keeps each once, and links it into the folder of every run that uses it."""

import contextlib
import math
import os
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workflow_magics.budget.characters import CHARACTERS_PER_TOKEN

POOL = ".files"  # in the store
FOLDER = "files"  # in a run's folder

# A journal may come from anywhere, so a name is checked before it becomes a path.
_is_stored_name = re.compile(r"[0-9a-f]{32}\.\w{1,10}").fullmatch

# Rough figures, for `sim` and a dry run. A cap rests on each vendor's own rule.
_PIXELS_A_TOKEN = 750
_LARGE_IMAGE_TOKENS = 4784
_PAGE_TOKENS = 3000
_BYTES_A_TOKEN = 500  # of audio, or anything else


@dataclass(frozen=True, kw_only=True, slots=True)
class File:
    """A file as the journal has it. It is either `stored` under that name, or at a `url` that the provider fetches.

    `digest` is what replay matches on. `name` is only for people, and no model sees it.
    """

    digest: str
    media_type: str
    name: str | None = None
    stored: str | None = None
    url: str | None = None
    size: int = 0  # in bytes
    pixels: tuple[int, int] | None = None
    pages: int | None = None
    vendor_metadata: dict[str, Any] | None = None

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def title(self) -> str:
        return self.name or self.url or f"{self.media_type} {self.digest[:8]}"

    @property
    def characters(self) -> int:
        """The length of a text that would take about as many tokens."""
        if self.is_image:
            tokens = math.ceil(math.prod(self.pixels) / _PIXELS_A_TOKEN) if self.pixels else _LARGE_IMAGE_TOKENS
            tokens = min(tokens, _LARGE_IMAGE_TOKENS)
        elif self.url or self.media_type == "application/pdf":
            tokens = (self.pages or 1) * _PAGE_TOKENS
        else:
            tokens = math.ceil(self.size / _BYTES_A_TOKEN)
        return tokens * CHARACTERS_PER_TOKEN


@dataclass(frozen=True, slots=True)
class RunFiles:
    """The files of the run whose folder is `run`.

    Each is a hard link to the store's copy, so the folder is whole by itself. Where the disk has no hard links, an
    empty file stands for one, and only says that the run uses the store's copy.
    """

    run: Path

    def find(self, stored: str | None) -> Path | None:
        """Gives the path of a stored file, unless it is gone."""
        if stored and _is_stored_name(stored):
            for path in (self.run / FOLDER / stored, self.run.parent / POOL / stored):
                with contextlib.suppress(OSError):
                    if path.stat().st_size:
                        return path
        return None

    def add(self, stored: str, data: bytes) -> Path:
        """Links a file into the run's folder, and first writes it to the store if that lacks it. Raises `OSError`."""
        own, shared = self.run / FOLDER / stored, self.run.parent / POOL / stored
        own.parent.mkdir(exist_ok=True)
        if not _holds(shared, data):  # a crash or an editor may have changed it
            shared.parent.mkdir(exist_ok=True)
            draft = shared.with_name(f".{uuid.uuid4().hex}.draft")
            try:
                draft.write_bytes(data)
                draft.replace(shared)
            finally:
                draft.unlink(missing_ok=True)
            own.unlink(missing_ok=True)
        try:
            own.hardlink_to(shared)
        except FileExistsError:
            pass
        except FileNotFoundError:  # it was pruned this very moment
            own.write_bytes(data)
        except OSError:
            own.touch()
        return own if own.stat().st_size else shared


def unused(store: Path, runs: Iterable[str]) -> list[Path]:
    """Gives the store's files that none of these runs uses."""
    spare = set(filter(_is_stored_name, _names(store / POOL)))
    if not spare:
        return []
    for run in runs:
        spare.difference_update(_names(store / run / FOLDER))
    return [store / POOL / name for name in sorted(spare)]


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.read_bytes() == data
    except FileNotFoundError:
        return False


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (a Path for each is slow)
