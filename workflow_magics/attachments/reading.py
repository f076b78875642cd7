"""Makes an `Attachment` of whatever a user gives as a file."""

import base64
import contextlib
import hashlib
import io
import mimetypes
import os
import re
import reprlib
import stat
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from PIL import Image, ImageOps

from workflow_magics.attachments import MOST_BYTES, Attachment
from workflow_magics.attachments.formats import PDF, Damaged, Format, format_of, open_image
from workflow_magics.errors import Refused
from workflow_magics.identity import digest
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.records.journal.file import File
from workflow_magics.spelling import did_you_mean

TAKES = "paths, bytes, PIL images, matplotlib figures, pydantic-ai content and URLs"

_PNG_MODES = ("1", "L", "LA", "I;16", "RGB", "RGBA")
_LARGEST_PNG = 3_750_000  # 5 MB in base64, the lowest of the vendors' limits for one image
_URL = re.compile(r"\s*[a-z][a-z0-9]+://", re.IGNORECASE)
_URL_KINDS = {"image-url": "image/*", "document-url": PDF}


def drawn(given: Any) -> Any:
    """Gives a matplotlib figure, or the one around some axes, as an image. Call it where the figure was made."""
    figures = sys.modules.get("matplotlib.figure")  # whoever holds one has imported this
    figure = getattr(given, "figure", None)
    if not (figures and isinstance(figure, figures.Figure)):
        return given
    figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return open_image(png.getvalue())


def read(given: Any) -> Attachment:
    """Reads and checks one file. Raises `Refused`, with a sentence that begins with the file's name."""
    if isinstance(given, Attachment):
        return given
    if isinstance(given, str) and given.startswith("data:") and ";base64," in given:
        return _of_data_uri(given)
    if isinstance(given, str) and _URL.match(given):
        return _of_url(given.strip())
    if isinstance(given, str | os.PathLike):
        return _of_path(Path(os.fsdecode(given)))
    if isinstance(given, bytes | bytearray | memoryview | io.BytesIO):
        return _of_bytes(given.getvalue() if isinstance(given, io.BytesIO) else bytes(given))
    if isinstance(given, Image.Image):
        return _of_image(given)
    return _of_content(given)


def _of_content(given: Any) -> Attachment:
    """Reads pydantic-ai's content, an MCP tool's image, IPython's, or an open file."""
    messages, display = sys.modules.get("pydantic_ai.messages"), sys.modules.get("IPython.core.display")
    if messages and isinstance(given, messages.BinaryContent):
        return _of_bytes(given.data, declared=given.media_type, metadata=_metadata(given))
    if messages and isinstance(given, messages.FileUrl):
        if given.force_download:
            raise Refused(f"{given.url} has force_download, but no URL is fetched here. Download it, and pass that.")
        return _of_url(given.url, _declared_type(given), _metadata(given))
    if display and isinstance(given, display.Image):
        return read(given.data or given.url)
    if (mcp := sys.modules.get("mcp.types")) and isinstance(given, mcp.ImageContent):
        return _of_data_uri(f";base64,{given.data}")
    if isinstance(given, io.IOBase) and isinstance(path := getattr(given, "name", None), str):
        return _of_path(Path(path))
    hint = " Make an image of it with PIL.Image.fromarray()." if hasattr(given, "__array_interface__") else ""
    raise Refused(f"{reprlib.repr(given)} is not a file. It takes {TAKES}.{hint}")


def _declared_type(file_url: Any) -> str | None:
    try:
        return str(file_url.media_type)
    except ValueError:  # it was given none, and its address has no known extension
        return _URL_KINDS.get(file_url.kind)


def _of_path(given: Path) -> Attachment:
    name = given.as_posix()
    try:
        path = given.expanduser()
        if not path.exists() and name != name.strip():  # as it may come from a spreadsheet
            return _of_path(Path(name.strip()))
        found = path.stat()
        if stat.S_ISDIR(found.st_mode):
            raise Refused(f'{name} is a folder. List its files, as with sorted(Path(folder).glob("*.png")).')
        if not stat.S_ISREG(found.st_mode):
            raise Refused(f"{name} is not a regular file.")
        _check_size(name, found.st_size)
        data = path.read_bytes()
    except FileNotFoundError:
        raise Refused(f"{name:.200} does not exist.{_where_instead(path)}") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise Refused(f"{name:.200} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    return _of_bytes(data, name)


def _where_instead(path: Path) -> str:
    if any(wildcard in str(path) for wildcard in "*?"):
        return " A pattern is not expanded: use sorted(Path().glob(pattern))."
    with contextlib.suppress(OSError):
        if near := did_you_mean(path.name, [each.name for each in path.parent.iterdir()]):
            return near
    return "" if path.is_absolute() else f" A relative path starts from {Path.cwd()}."


def _of_data_uri(uri: str) -> Attachment:
    try:
        data = base64.b64decode(uri.partition(";base64,")[2])
    except ValueError:
        raise Refused("a data: URI is not valid base64.") from None
    return _of_bytes(data)


def _of_bytes(
    data: bytes,
    name: str | None = None,
    *,
    declared: str | None = None,
    metadata: dict[str, Any] | None = None,
    pixels: str | None = None,
) -> Attachment:
    """Describes a file. `declared` is its type if its bytes do not say. A hash of `pixels` is matched on instead."""
    called = name or "a file given as bytes"
    _check_size(called, len(data))
    try:
        found = format_of(data) or (Format(declared) if declared else None)
    except Damaged as error:
        raise Refused(f"{called} {error}.") from None
    if not found:
        raise Refused(
            f"{called} is not an image, a PDF or audio: it begins {data[:16]!r}. Put text in the prompt. "
            "For another type that the model takes, give a pydantic-ai BinaryContent."
        )
    content = hashlib.sha256(data).hexdigest()[:32]
    file = File(
        digest=digest(pixels or content, found.media_type, metadata),
        name=name,
        stored=content + (mimetypes.guess_extension(found.media_type) or ".bin"),
        size=len(data),
        vendor_metadata=metadata,
        **found._asdict(),
    )
    return Attachment(file, data)


def _of_image(given: Image.Image) -> Attachment:
    """Encodes an image. It is matched on its pixels, since its encoding changes with Pillow's version."""
    name = os.fsdecode(getattr(given, "filename", "")) or None
    try:
        image = ImageOps.exif_transpose(given)
        if image.mode not in _PNG_MODES:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        is_opaque = image.mode in ("L", "RGB")
        data = b"" if is_opaque and given.format in ("JPEG", "MPO") else _encoded(image, "PNG")
        if is_opaque and not 0 < len(data) <= _LARGEST_PNG:
            data = _encoded(image, "JPEG", quality=95)
    except Exception as error:  # Pillow has no one error for a bad file, or a closed one
        hint = " If its file is closed, pass the path, or call .load() first." if name else ""
        raise Refused(f"{name or 'a PIL image'} cannot be read: {error or type(error).__name__}.{hint}") from None
    return _of_bytes(data, name, pixels=digest(image.mode, image.size, hashlib.sha256(image.tobytes()).hexdigest()))


def _encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    image.save(written := io.BytesIO(), kind, **options)
    return written.getvalue()


def _of_url(url: str, declared: str | None = None, metadata: dict[str, Any] | None = None) -> Attachment:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise Refused(f"{url} is not a URL: {error}.") from None
    if parts.username or parts.password:
        raise Refused("a URL holds a password, which would be recorded. Download the file, and pass that.")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise Refused(f"{url} is not an http or https address. Give a path, or the file's bytes.")
    guessed = mimetypes.guess_type(parts.path)[0]
    media_type = guessed if guessed and declared in (None, "image/*", PDF) else declared
    if not media_type or not (media_type.startswith("image/") or media_type == PDF):
        raise Refused(
            f"{url} does not end in the name of an image or a PDF. "
            "If it is one, say which with pydantic-ai's ImageUrl(url) or DocumentUrl(url)."
        )
    return Attachment(File(digest=digest(url, metadata), media_type=media_type, url=url, vendor_metadata=metadata), url)


def _metadata(content: Any) -> dict[str, Any] | None:
    try:
        return to_json(content.vendor_metadata, "vendor_metadata") or None
    except NotJson as error:
        raise Refused(str(error)) from None


def _check_size(name: str, size: int) -> None:
    if not size:
        raise Refused(f"{name} is empty.")
    if size > MOST_BYTES:
        raise Refused(
            f"{name} has {size / 1e6:,.1f} MB, and a request may have {MOST_BYTES / 1e6:.0f}. Shrink or split it."
        )
