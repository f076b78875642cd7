"""Codex. It reads and edits through its shell, so permissions choose that shell's sandbox."""

import json
from collections.abc import Mapping
from typing import Any

from workflow_magics.providers.agents.coding.programs.base import Invocation, Launch, Program, Transcript

_SANDBOXES = {"read": "read-only", "edit": "workspace-write", "all": "danger-full-access"}
_TOOLS = {"command_execution": "command", "file_change": "changes", "mcp_tool_call": "arguments", "web_search": "query"}
_TOKEN = "WORKFLOW_GATEWAY_TOKEN"


class Codex(Program):
    scheme, command, package = "codex", "codex", "@openai/codex"
    vendor, prefixes = "openai", ("OPENAI_", "CODEX_")
    reports_cost = False

    def invocation(self, launch: Launch) -> Invocation:
        run = Invocation(["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--model", launch.model])
        run.arguments += ["--sandbox", _SANDBOXES[launch.permissions], "--ignore-rules"]
        settings: dict[str, object] = {"approval_policy": "never"}
        settings["sandbox_workspace_write.exclude_slash_tmp"] = True  # where the other children's worktrees are
        if launch.thinking:
            settings["model_reasoning_effort"] = "none" if launch.thinking == "off" else launch.thinking
        if gateway := launch.gateway:
            run.variables |= {"CODEX_HOME": str(launch.home), _TOKEN: gateway.api_key}
            settings |= {
                "model_provider": "gateway",
                "model_providers.gateway.name": "gateway",
                "model_providers.gateway.base_url": gateway.base_url,
                "model_providers.gateway.env_key": _TOKEN,
                "model_providers.gateway.wire_api": "responses",
                "web_search": "disabled",  # the vendor's own tools have no worst case
                "features.image_generation": False,
                "features.plugins": False,
                "features.unbounded_connection_retries": False,
                "analytics.enabled": False,
            }
        run.arguments += [word for name, value in settings.items() for word in ("-c", f"{name}={json.dumps(value)}")]
        return run

    def read(self, event: Mapping[str, Any], transcript: Transcript) -> None:
        if event["type"] == "turn.failed":
            transcript.error = event["error"]["message"]
        elif event["type"] == "turn.completed":
            usage = event["usage"]
            read, written = usage.get("cached_input_tokens", 0), usage.get("cache_write_input_tokens", 0)
            transcript.used(usage["input_tokens"] - read - written, usage["output_tokens"], read, written)
        elif (item := event.get("item")) and item["type"] == "agent_message":
            transcript.answer = item["text"]
        elif item and (argument := _TOOLS.get(item["type"])):
            transcript.called(item["id"], item["type"], {argument: item.get(argument)})
            if event["type"] == "item.completed":
                failed = item.get("status") in ("failed", "declined")
                transcript.returned(item["id"], item.get("aggregated_output"), failed=failed)
