"""Executes notebooks in a real kernel.

With one, it works in the current folder and prints what the last cell printed. With --save, each works in an empty
folder and gets its new outputs written back. A lesson is saved with none, since they would give its answers away.
"""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
from traitlets.config import Config


def executed(path):
    notebook = nbformat.read(path, as_version=4)
    # Over a local socket, since ipykernel warns about plain TCP.
    config = Config({"KernelManager": {"transport": "ipc"}})
    return nbclient.execute(notebook, config=config, record_timing=False, coalesce_streams=True)


def save(path):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        notebook = executed(path)
    if path.parent.name == "course":
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            cell.update({"outputs": [], "execution_count": None} if cell.cell_type == "code" else {})
    notebook.metadata.language_info = {"name": "python"}
    # The runs' folders are gone, so links to them would lead nowhere.
    text = re.sub(r'<a href=\\"workflow-runs/[^"]*">(.*?)</a>', r"\1", nbformat.writes(notebook))
    path.write_text(re.sub(r" · full report[^<]*", "", text) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if sys.argv[1] == "--save":
        for name in sys.argv[2:]:
            save(Path(name).absolute())
    else:
        print("".join(output.text for output in executed(sys.argv[1]).cells[-1].outputs))
