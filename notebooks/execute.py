"""Executes a notebook in a real kernel, in the current folder, and prints what its last cell printed."""

import sys

import nbclient
import nbformat
from traitlets.config import Config

notebook = nbformat.read(sys.argv[1], as_version=4)
# Over a local socket, since ipykernel warns about plain TCP.
nbclient.execute(notebook, config=Config({"KernelManager": {"transport": "ipc"}}))
print("".join(output.text for output in notebook.cells[-1].outputs))
