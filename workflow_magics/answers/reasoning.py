"""Parts the reasoning that a model wrote into its text from the answer that follows it."""

import re
from typing import NamedTuple

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # Gemini's compatible route
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",  # gpt-oss
}

_OPENING = "|".join(map(re.escape, TAGS))
_LEADING = re.compile(rf"[\s\ufeff]*({_OPENING})")
_BEFORE_THE_ANSWER = re.compile(r"\A(?:\s*\n(?=\t|  )|\s*)")  # which keeps the indent of its first line
_ANY_TAG = re.compile(rf"(?P<opening>{_OPENING})|(?:{'|'.join(map(re.escape, TAGS.values()))})[ \t\r]*$", re.MULTILINE)
_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)


class Parted(NamedTuple):
    answer: str
    reasoning: str | None = None
    unclosed: bool = False  # the text ended while the model was still reasoning


def part_reasoning(text: str) -> Parted:
    """Takes off any leading think blocks, or else the text before a closing tag that was never opened."""
    thoughts: list[str] = []
    position = 0
    while opened := _LEADING.match(text, position):
        closing = TAGS[opened[1]]
        if (end := text.find(closing, opened.end())) < 0:
            return Parted("", joined(*thoughts, text[opened.end() :]), unclosed=True)
        thoughts.append(text[opened.end() : end])
        position = end + len(closing)
    if not thoughts and (stray := _stray_closing_tag(text)):
        thoughts, position = [text[: stray.start()]], stray.end()
    return Parted(_BEFORE_THE_ANSWER.sub("", text[position:], 1), joined(*thoughts)) if thoughts else Parted(text)


def joined(*thoughts: str | None) -> str | None:
    return "\n\n".join(stripped for thought in thoughts if thought and (stripped := thought.strip())) or None


def _stray_closing_tag(text: str) -> re.Match[str] | None:
    """Finds the end of reasoning whose opening tag was in the chat template. A tag shown in a code block is not one."""
    tag = _ANY_TAG.search(text)
    if not tag or tag["opening"]:
        return None
    fenced = len(_FENCE.findall(text, 0, tag.start())) % 2 and len(_FENCE.findall(text, tag.end())) % 2
    return None if fenced else tag
