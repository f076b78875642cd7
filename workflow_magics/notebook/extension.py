"""What `%load_ext workflow_magics` adds to a shell, and `%unload_ext` takes away."""

from typing import cast

from IPython.core.interactiveshell import InteractiveShell

from workflow_magics.api.host import Host
from workflow_magics.notebook import host
from workflow_magics.notebook.bridge import AwaitTheCell
from workflow_magics.notebook.completion import workflow_matcher
from workflow_magics.notebook.magics import WorkflowMagics


def load(shell: InteractiveShell) -> None:
    host.install(shell)
    magics = WorkflowMagics(cast(host.ShellHost, Host.current))
    shell.register_magic_function(magics.workflow_cell, "cell", "workflow")
    shell.register_magic_function(magics.workflow_line, "line", "workflow")
    # First, ahead of the clean-up that would edit the prompts in a script.
    shell.input_transformers_cleanup.insert(0, AwaitTheCell(shell))
    shell.Completer.custom_matchers.append(workflow_matcher)


def unload(shell: InteractiveShell) -> None:
    cleanup = shell.input_transformers_cleanup
    cleanup[:] = [each for each in cleanup if not isinstance(each, AwaitTheCell)]
    shell.Completer.custom_matchers.remove(workflow_matcher)
    for kind in ("line", "cell"):
        del shell.magics_manager.magics[kind]["workflow"]
