"""The rough rule from characters to tokens, for wherever nothing has been measured. No cap rests on it."""

import math

CHARACTERS_PER_TOKEN = 4


def estimated_tokens(characters: int) -> int:
    """Gives the tokens that so much text would take. A file counts as its `characters`."""
    return math.ceil(characters / CHARACTERS_PER_TOKEN)
