"""The real coding agents: a network that has only loopback to run them in, and a model for each to talk to."""

import contextlib
import ctypes
import fcntl
import json
import os
import socket
import struct
from pathlib import Path

import psutil

from tests.support import ROOT
from tests.support.programs import unavailable
from tests.support.server import Say

INSTALLED = ROOT / "build" / "coding-agents" / "bin"  # by .ci/coding-agents
COMMANDS = {"claude-code": "claude", "codex": "codex", "opencode": "opencode", "pi": "pi"}
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1


@contextlib.contextmanager
def only_loopback():
    """Moves this thread, and so every thread and process that it starts, to a network namespace of its own."""
    libc, outside = ctypes.CDLL(None), Path("/proc/thread-self/ns/net")
    if not outside.exists():
        unavailable("this system has no network namespaces")
    with outside.open("rb") as way_back:
        if libc.unshare(_CLONE_NEWNET):
            unavailable("this user may not make a network namespace; try under `unshare -rn`")
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            assert socket.if_nameindex() == [(1, "lo")]
            yield
        finally:
            assert not libc.setns(way_back.fileno(), _CLONE_NEWNET)


def reading(program, name):
    return {
        "claude-code": ("Read", {"file_path": name}),
        "codex": ("exec_command", {"cmd": f"cat {name}"}),
        "opencode": ("read", {"filePath": name}),
        "pi": ("read", {"path": name}),
    }[program]


def editing(program, name, old, new):
    patch = f"apply_patch <<'END'\n*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch\nEND"
    return {
        "claude-code": ("Edit", {"file_path": name, "old_string": old, "new_string": new}),
        "codex": ("exec_command", {"cmd": patch}),
        "opencode": ("edit", {"filePath": name, "oldString": old, "newString": new}),
        "pi": ("edit", {"path": name, "edits": [{"oldText": old, "newText": new}]}),
    }[program]


def running(program, command):
    return {
        "claude-code": ("Bash", {"command": command}),
        "codex": ("exec_command", {"cmd": command}),
        "opencode": ("bash", {"command": command, "description": "Runs it"}),
        "pi": ("bash", {"command": command}),
    }[program]


def is_for_a_title(request):
    return b"title generator" in request.content


def results_in(request):
    """How many tool results a request holds, which is how far its conversation has come."""
    return sum(map(json.dumps(request.body).count, ('"tool_result"', '"function_call_output"', '"role": "tool"')))


def script(*steps, usage=(1000, 100)):
    """A model that takes these steps in each conversation: a tool call, text, or a function that gives either."""

    def respond(request):
        if is_for_a_title(request):
            return Say("A title", usage=(70, 3))
        step = steps[min(results_in(request), len(steps) - 1)]
        step = step(request) if callable(step) else step
        if isinstance(step, Say):
            return step
        return Say(step, usage=usage) if isinstance(step, str) else Say(tools=[step], usage=usage, edit=_completed)

    return respond


def _completed(reply):
    for item in reply.get("output", ()):
        item["status"] = "completed"  # which OpenCode's client for Responses insists on


def working_in(folder):
    """The live processes, but for this one, whose working folder is under this folder."""
    found = psutil.process_iter(["cwd", "status"])
    under = [each for each in found if (each.info["cwd"] or "").startswith(str(folder)) and each.pid != os.getpid()]
    return [each for each in under if each.info["status"] != psutil.STATUS_ZOMBIE]
