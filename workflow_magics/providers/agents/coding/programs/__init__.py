"""One adapter for each coding agent's program."""

from workflow_magics.providers.agents.coding.programs.claude_code import ClaudeCode
from workflow_magics.providers.agents.coding.programs.codex import Codex
from workflow_magics.providers.agents.coding.programs.opencode import OpenCode
from workflow_magics.providers.agents.coding.programs.pi import Pi

PROGRAMS = {program.scheme: program for program in (ClaudeCode(), Codex(), OpenCode(), Pi())}
