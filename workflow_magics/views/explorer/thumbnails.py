"""Small pictures of a run's images, and of the first page of its PDFs."""

import base64
import contextlib
import functools
import io
from collections.abc import Iterable
from pathlib import Path

import pypdfium2
from PIL import Image, ImageOps

from workflow_magics.attachments.formats import PDF, PDFIUM, open_image
from workflow_magics.records.journal.file import File
from workflow_magics.records.store.files import RunFiles

SIDE = 280  # pixels
# So that a run with many files, or huge ones, still opens in a few seconds.
MOST = 300
_MOST_BYTES_READ = 150_000_000


def thumbnails(files: Iterable[File], run: Path, room: int) -> tuple[dict[str, str], int]:
    """Gives data URIs by the files' digests, in about `room` characters, and how many files were past the limits."""
    wanted = {file.digest: file for file in files if file.pixels or file.pages}
    made, read = dict[str, str](), 0
    for tried, file in enumerate(wanted.values()):
        if tried == MOST or read > _MOST_BYTES_READ or room <= 0:
            return made, len(wanted) - tried
        if (path := RunFiles(run).find(file.stored)) and (uri := _thumbnail(path, file.media_type)):
            made[file.digest], room, read = uri, room - len(uri), read + file.size
    return made, 0


@functools.lru_cache(MOST)  # a live run's page is made again and again, and a path names its content
def _thumbnail(path: Path, media_type: str) -> str | None:
    with contextlib.suppress(Exception):  # a stored file may have been damaged in any way
        image = _first_page(path) if media_type == PDF else open_image(path.read_bytes())
        image.thumbnail((SIDE, SIDE))
        image = ImageOps.exif_transpose(image).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        on_white.save(written := io.BytesIO(), "JPEG", quality=70)
        return f"data:image/jpeg;base64,{base64.b64encode(written.getvalue()).decode()}"
    return None


def _first_page(path: Path) -> Image.Image:
    with PDFIUM, pypdfium2.PdfDocument(path.read_bytes()) as document:
        page = document[0]
        with contextlib.closing(page.render(scale=2 * SIDE / max(page.get_size()))) as bitmap:
            image: Image.Image = bitmap.to_pil().copy()
    return image
