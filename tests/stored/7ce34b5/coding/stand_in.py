"""Stands in for each coding agent's program while the run is recorded. It edits a file if it is asked to."""

import json
import os
import sys
import urllib.request
from pathlib import Path

prompt, answer = sys.stdin.read(), "Done"
if "Raise" in prompt:
    Path("prices.py").write_text("VAT = 0.21\n")
    Path("logo.bin").write_bytes(bytes(range(8)))

usage = {"input_tokens": 10, "output_tokens": 2}
match Path(sys.argv[0]).name:
    case "claude":
        messages = [{"role": "user", "content": [{"type": "text", "text": prompt}]}]
        request = urllib.request.Request(
            os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages",
            json.dumps({"model": "claude-haiku-5-5", "max_tokens": 100, "messages": messages}).encode(),
            {"content-type": "application/json", "x-api-key": os.environ["ANTHROPIC_API_KEY"]},
        )
        with urllib.request.urlopen(request) as reply:
            events = [{"type": "result", "result": json.load(reply)["content"][0]["text"], "usage": usage}]
    case "codex":
        events = [
            {"type": "item.completed", "item": {"id": "1", "type": "command_execution", "command": "ls"}},
            {"type": "item.completed", "item": {"type": "agent_message", "text": answer}},
            {"type": "turn.completed", "usage": usage},
        ]
    case "opencode":
        events = [
            {"type": "text", "part": {"text": answer}},
            {"type": "step_finish", "part": {"tokens": {"input": 10, "output": 2}, "cost": 0.001}},
        ]
    case "pi":
        message = {"role": "assistant", "content": answer, "usage": {"input": 10, "output": 2}}
        events = [{"type": "message_end", "message": message}]
for event in events:
    print(json.dumps(event))
