"""OpenCode."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workflow_magics.providers.agents.coding.programs.base import Invocation, Launch, Program, Transcript

_READING = ("read", "glob", "grep", "list")
_BEYOND_READING = {"read": (), "edit": ("edit",), "all": ("edit", "bash", "external_directory")}
_SDKS = {"chat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai", "messages": "@ai-sdk/anthropic"}
_VENDORS = {"responses": "openai", "messages": "anthropic"}
_AGENT = "workflow"


class OpenCode(Program):
    scheme, command, package = "opencode", "opencode", "opencode-ai"
    prefixes = ("OPENCODE_",)

    def invocation(self, launch: Launch) -> Invocation:
        run, model = Invocation(["run", "--format", "json", "--agent", _AGENT]), launch.model
        run.arguments += ["--variant", launch.thinking.replace("off", "none")] if launch.thinking else []
        run.variables = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
        # An agent's own rules come last, so they win over any in the user's settings.
        allowed = dict.fromkeys(_READING + _BEYOND_READING[launch.permissions], "allow")
        agent = {"mode": "primary", "permission": {"*": "deny"} | allowed}
        config: dict[str, Any] = {"agent": {_AGENT: agent}, "share": "disabled", "snapshot": False}
        # It would write to a project's own settings. Without them, it has to be told of AGENTS.md.
        config["instructions"] = [str(each / "AGENTS.md") for each in _up_to_the_top(launch.folder)]
        if gateway := launch.gateway:
            # Under a vendor's name it knows the model's limits, and asks a cheaper one for the title.
            name = "gateway" if launch.own_server else _VENDORS.get(launch.api, "gateway")
            options, model = {"baseURL": gateway.base_url, "apiKey": gateway.api_key}, f"{name}/{gateway.model}"
            config["provider"] = {name: {"npm": _SDKS[launch.api], "options": options, "models": {gateway.model: {}}}}
            config["enabled_providers"] = [name]
            run.arguments.append("--pure")
            run.variables["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
            run.variables |= {f"XDG_{kind}_HOME": str(launch.home) for kind in ("CONFIG", "DATA", "STATE")}
        run.arguments += ["--model", model]
        run.variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        return run

    def read(self, event: Mapping[str, Any], transcript: Transcript) -> None:
        part = event.get("part", {})
        if event["type"] == "step_start":
            transcript.answer = None
        elif event["type"] == "text":
            transcript.answer = (transcript.answer or "") + part["text"]
        elif event["type"] == "tool_use":
            state = part["state"]
            transcript.called(part["callID"], part["tool"], state.get("input"))
            transcript.returned(part["callID"], state.get("output") or state.get("error"), failed="error" in state)
        elif event["type"] == "step_finish":
            tokens, transcript.truncated, transcript.error = part["tokens"], part.get("reason") == "length", None
            output, cache = tokens["output"] + tokens.get("reasoning", 0), tokens.get("cache", {})
            transcript.used(tokens["input"], output, cache.get("read", 0), cache.get("write", 0), part.get("cost"))
        elif event["type"] == "error":
            transcript.error = event["error"].get("data", {}).get("message") or event["error"]["name"]


def _up_to_the_top(folder: Path) -> list[Path]:
    """Gives a folder, and those around it in its repository."""
    folders = [folder, *folder.parents]
    return folders[: next((number for number, each in enumerate(folders) if (each / ".git").exists()), 0) + 1]
