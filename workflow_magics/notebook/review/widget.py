"""The kernel's half of the review widget. The page asks for rows ahead of need, and is told when a verdict is saved."""

from importlib import resources
from typing import Any

import anywidget
from IPython.core.getipython import get_ipython

from workflow_magics.answers.base import Mismatch
from workflow_magics.errors import Refused
from workflow_magics.notebook.extension import follow_cells
from workflow_magics.notebook.operators import bundle
from workflow_magics.notebook.reloads import Output
from workflow_magics.notebook.review.verdicts import Verdicts
from workflow_magics.views import text

_SHOWN = 20_000  # characters of a cell


class _Widget(anywidget.AnyWidget):
    _esm = (resources.files(__package__) / "widget.js").read_text(encoding="utf-8")
    _css = (resources.files(__package__) / "widget.css").read_text(encoding="utf-8")


def show(verdicts: Verdicts) -> None:
    follow_cells(get_ipython())  # a review needs no %load_ext
    desk, widget = _Desk(verdicts), _Widget()
    widget.on_msg(lambda _, request, __: widget.send(desk.reply(request)))
    Output(bundle(widget, f"The verdicts are in {verdicts.sheet.name}. To go on reviewing, run this cell again."))


class _Desk:
    """Answers the page, which knows a row by its turn. Those that had verdicts come first, so the rest are in a run."""

    def __init__(self, verdicts: Verdicts) -> None:
        self._verdicts, self._given = verdicts, verdicts.read()
        self._places = sorted(verdicts.distinct, key=lambda place: place not in self._given.texts)

    def reply(self, request: dict[str, Any]) -> dict[str, Any]:
        verdicts, problem = self._verdicts, ""
        try:
            if "turn" in request:
                place = self._places[request["turn"]]
                verdicts.save(place, verdicts.answers[place] if request["accepts"] else request["verdict"])
            self._given = verdicts.read()
        except Refused as error:
            problem = f"wf.review() {error}"
        except Mismatch as error:
            problem = f"That was not saved: {error}."
        except OSError as error:
            problem = f"That was not saved: {error}. If a spreadsheet has the file open, close it and try again."
        texts = self._given.texts
        waiting = (turn for turn, place in enumerate(self._places) if place not in texts)
        return {
            "id": request["id"],
            "problem": text.printable(problem),
            "file": verdicts.sheet.name,
            "note": self._given.note,
            "column": verdicts.column,
            "choices": verdicts.choices,
            "size": len(self._places),
            "reviewed": len(texts),
            "corrected": sum(not verdicts.is_accepted(place, verdict) for place, verdict in texts.items()),
            "firstWaiting": next(waiting, len(self._places)),
            "rows": [[turn, self._row(self._places[turn])] for turn in request["wanted"]],
        }

    def _row(self, place: int) -> dict[str, Any]:
        verdicts, verdict = self._verdicts, self._given.texts.get(place, "")
        return {
            "label": text.line(str(verdicts.labels[place]), 40),
            "cells": [[text.line(name), text.block(cell, _SHOWN)] for name, cell in verdicts.cells[place].items()],
            "answer": text.block(verdicts.answers[place], _SHOWN),
            "verdict": text.block(verdict, _SHOWN),
            "isRight": verdicts.is_accepted(place, verdict),
        }
