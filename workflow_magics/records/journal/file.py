"""What the journal says of a file that a call was given."""

import math
from dataclasses import dataclass
from typing import Any

from workflow_magics.budget.characters import CHARACTERS_PER_TOKEN

# Rough figures, for `sim` and a dry run. A cap rests on each vendor's own rule.
_PIXELS_A_TOKEN = 750
_LARGE_IMAGE_TOKENS = 4784
_PAGE_TOKENS = 3000
_BYTES_A_TOKEN = 500  # of audio, or anything else


@dataclass(frozen=True, kw_only=True, slots=True)
class File:
    """A file as the journal has it. It is either `stored` under that name, or at a `url` that the provider fetches.

    `digest` is what replay matches on. `name` is only for people, and no model sees it.
    """

    digest: str
    media_type: str
    name: str | None = None
    stored: str | None = None
    url: str | None = None
    size: int = 0  # in bytes
    pixels: tuple[int, int] | None = None
    pages: int | None = None
    vendor_metadata: dict[str, Any] | None = None

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def title(self) -> str:
        return self.name or self.url or f"{self.media_type} {self.digest[:8]}"

    @property
    def characters(self) -> int:
        """The length of a text that would take about as many tokens."""
        if self.is_image:
            tokens = math.ceil(math.prod(self.pixels) / _PIXELS_A_TOKEN) if self.pixels else _LARGE_IMAGE_TOKENS
            tokens = min(tokens, _LARGE_IMAGE_TOKENS)
        elif self.url or self.media_type == "application/pdf":
            tokens = (self.pages or 1) * _PAGE_TOKENS
        else:
            tokens = math.ceil(self.size / _BYTES_A_TOKEN)
        return tokens * CHARACTERS_PER_TOKEN
