"""Executes a notebook in a real kernel, in the current folder, and prints what its last cell printed."""

import sys

import nbclient
import nbformat

notebook = nbformat.read(sys.argv[1], as_version=4)
nbclient.execute(notebook)
print("".join(output.text for output in notebook.cells[-1].outputs))
