"""Reads a model such as `pi://anthropic/claude-haiku-5-5`: its program, and the model that the program is to ask."""

import os
import re
from dataclasses import dataclass

from workflow_magics.errors import Advice, Option
from workflow_magics.failures import CannotStart
from workflow_magics.providers.agents.coding.programs import PROGRAMS
from workflow_magics.providers.agents.coding.programs.base import Program
from workflow_magics.spelling import did_you_mean

# The vendors whose key, if it is in the environment, has a coding agent metered.
VENDOR_KEYS = {vendor: f"{vendor.upper()}_API_KEY" for vendor in ("anthropic", "openai", "openrouter", "deepseek")}
_MODEL = re.compile(r"\s*([\w-]+)://(.*)", re.DOTALL)
_PREFIXED = re.compile(r"([a-z][a-z-]*)([:/])(.+)")
_FAMILIES = {"anthropic": re.compile("claude"), "openai": re.compile(r"gpt-|o\d")}


@dataclass(frozen=True, slots=True)
class CodingModel:
    """`hosted` is the model as `--model` would name it, if its vendor or server is known."""

    program: Program
    given: str  # what follows the ://
    hosted: str | None

    @classmethod
    def parse(cls, text: object, *, own_server: bool) -> "CodingModel | None":
        """Gives `None` for a model of another kind. Raises `CannotStart`."""
        if not (isinstance(text, str) and (match := _MODEL.fullmatch(text))) or match[1] == "cli":
            return None
        scheme, model = match[1].lower(), match[2].strip()
        if scheme in ("http", "https"):
            raise CannotStart(
                Advice(
                    "a server's address goes in ", Option("base_url"), ", and ", Option("model"), " names a model on it"
                )
            )
        if scheme not in PROGRAMS:
            hint = did_you_mean(f"{scheme}://".replace("claude:", "claude-code:"), [f"{each}://" for each in PROGRAMS])
            raise CannotStart(f"{scheme}:// is not a coding agent.{hint or ' Run any other program with cli://.'}")
        if not re.fullmatch(r"[^\s-]\S*", model):
            example = "gpt-6-luna" if scheme == "codex" else "claude-haiku-5-5"
            raise CannotStart(f"{scheme}:// needs a model's name after it, and no more, as in {scheme}://{example}")
        program = PROGRAMS[scheme]
        return cls(program, model, _on_own_server(program, model) if own_server else _at_vendor(program, model))

    @property
    def name(self) -> str:
        return f"{self.program.scheme}://{self.given}"

    @property
    def has_vendor_key(self) -> bool:
        vendor = re.split("[:-]", self.hosted or "")[0]
        return vendor in VENDOR_KEYS and bool(os.environ.get(VENDOR_KEYS[vendor], "").strip())

    @property
    def for_own_login(self) -> str:
        """The model as the program itself names it."""
        vendor, _, model = (self.hosted or "").partition(":")
        if self.program.vendor:
            return model
        return f"{vendor.removesuffix('-chat').removesuffix('-responses')}/{model}" if vendor else self.given


def _on_own_server(program: Program, model: str) -> str:
    """Names the protocol, where the program has only one. A slash is part of the name, as in `Qwen/Qwen3-8B`."""
    if not program.vendor:
        return model
    protocol = "openai-responses" if program.vendor == "openai" else program.vendor
    return f"{protocol}:{model.removeprefix(f'{protocol}:').removeprefix(f'{program.vendor}:')}"


def _at_vendor(program: Program, model: str) -> str | None:
    prefixed = _PREFIXED.fullmatch(model)
    if program.vendor:
        return f"{program.vendor}:{prefixed[3] if prefixed and prefixed[1] == program.vendor else model}"
    if prefixed and (prefixed[2] == "/" or prefixed[1].partition("-")[0] in VENDOR_KEYS):
        return f"{prefixed[1]}:{prefixed[3]}"
    return next((f"{vendor}:{model}" for vendor, family in _FAMILIES.items() if family.match(model)), None)


def model_behind(model: object) -> object:
    """Gives the hosted model that a coding agent asks, where that is known, and any other model as it is."""
    try:
        coding = CodingModel.parse(model, own_server=False)
    except CannotStart:
        return model
    return (coding and coding.hosted) or model
