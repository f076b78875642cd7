"""The keys that a run knows of, so that text which echoes one can be recorded and shown without it."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from workflow_magics.json_data import NotJson, to_json

REMOVED = "[key removed]"
_SHORTEST = 12  # anything shorter is a placeholder such as "ollama", which an answer may well contain
_VARIABLE = re.compile(r"(API_KEY|AUTH_TOKEN)$")
_HEADER = re.compile(r"auth|(?<!cache.)key|token|secret|cookie", re.IGNORECASE)


class Keys:
    def __init__(self, named: str | None = None) -> None:
        self._known: list[str] = []
        for name in os.environ:
            if name == named or _VARIABLE.search(name):
                self.add(os.environ[name])

    def add(self, key: object) -> None:
        if isinstance(key, str) and len(key := key.strip().strip("\"'")) >= _SHORTEST and key not in self._known:
            self._known = sorted([*self._known, key], key=len, reverse=True)  # one key may be part of another

    def add_headers(self, headers: Any) -> None:
        for name, value in headers.items() if isinstance(headers, Mapping) else ():
            if isinstance(value, str) and _HEADER.search(name):
                self.add(value.strip().rpartition(" ")[2])  # what follows a scheme such as Bearer

    def without(self, text: str) -> str:
        for key in self._known:
            text = text.replace(key, REMOVED)
        return text

    def without_in(self, answer: Any) -> Any:
        """The same for text or data. What is not JSON is left for the contract to refuse."""
        if isinstance(answer, str):
            return self.without(answer)
        try:
            written = json.dumps(to_json(answer))
        except NotJson:
            return answer
        return answer if (cleaned := self.without(written)) == written else json.loads(cleaned)
