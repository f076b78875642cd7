"""Names a command line for replay: the same on another machine, and different once its script is edited."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

from workflow_magics.records.journal.keys import Keys

# Only these are read. Any other file among the arguments may be data that the program itself changes.
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".r", ".jl")


def describe_program(words: Sequence[str], keys: Keys, folder: str | None = None) -> list[str]:
    return [_word(word, folder) or keys.without(word) for word in words]


def _word(word: str, folder: str | None) -> str | None:
    if word == sys.executable:
        return "python"
    if not word.lower().endswith(_SCRIPTS):
        return None
    try:
        return hashlib.sha256(Path(folder or "", word).read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    except OSError:
        return None
