"""Claude Code."""

from collections.abc import Mapping
from typing import Any

from workflow_magics.providers.agents.coding.programs.base import Invocation, Launch, Program, Transcript

_TOOLS = {"read": "Read,Glob,Grep", "edit": "Read,Glob,Grep,Edit,Write,NotebookEdit"}
_TOOLS["all"] = f"{_TOOLS['edit']},Bash"
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_MODEL_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class ClaudeCode(Program):
    scheme, command, package = "claude-code", "claude", "@anthropic-ai/claude-code"
    vendor, prefixes = "anthropic", ("ANTHROPIC_", "CLAUDE")

    def invocation(self, launch: Launch) -> Invocation:
        run = Invocation(["-p", "--output-format", "stream-json", "--verbose", "--model", launch.model])
        run.arguments += ["--no-session-persistence", "--strict-mcp-config", "--tools", _TOOLS[launch.permissions]]
        # Unlike a rule that allows Edit, this mode allows it only inside the working folder.
        run.arguments += ["--permission-mode", "dontAsk" if launch.permissions == "read" else "acceptEdits"]
        run.arguments += ["--allowedTools", "Bash"] * (launch.permissions == "all")
        # A project's settings could name another server, or run hooks. Without them, CLAUDE.md needs an added folder.
        run.arguments += ["--setting-sources", "user", "--add-dir", "."]
        run.variables["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        if launch.thinking == "off":
            run.variables["MAX_THINKING_TOKENS"] = "0"
        elif launch.thinking:
            run.arguments += ["--effort", launch.thinking.replace("minimal", "low")]
        if gateway := launch.gateway:
            run.variables |= {
                "ANTHROPIC_BASE_URL": gateway.base_url.removesuffix("/v1"),
                "ANTHROPIC_API_KEY": gateway.api_key,
                "CLAUDE_CONFIG_DIR": str(launch.home),
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            }
        return run

    def read(self, event: Mapping[str, Any], transcript: Transcript) -> None:
        if event["type"] == "result":
            self._read_result(event, transcript)
        elif event["type"] in ("assistant", "user"):
            for part in event["message"]["content"]:
                if part["type"] == "tool_use":
                    transcript.called(part["id"], part["name"], part["input"])
                elif part["type"] == "tool_result":
                    transcript.returned(part["tool_use_id"], part.get("content"), failed=bool(part.get("is_error")))

    def _read_result(self, event: Mapping[str, Any], transcript: Transcript) -> None:
        if event.get("is_error"):
            transcript.error = event.get("result") or " ".join(event.get("errors", ())) or event["subtype"]
        else:
            transcript.answer, transcript.truncated = event.get("result"), event.get("stop_reason") == "max_tokens"
        # `usage` leaves out side requests to other models, which `modelUsage` and the cost include.
        if models := event.get("modelUsage"):
            counts = [sum(each.get(name, 0) for each in models.values()) for name in _MODEL_COUNTS]
        else:
            counts = [event["usage"].get(name, 0) for name in _COUNTS]
        uncached, output, read, written = counts
        transcript.used(uncached, output, read, written, event.get("total_cost_usd"))
