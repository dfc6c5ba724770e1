"""Images, as inputs and in prompts."""

from __future__ import annotations

import base64
import io
import os
import re
from pathlib import Path
from typing import Any, Self

from bt_harness.errors import InputError

MAX_IMAGE_BYTES = 20_000_000
DATA_URI = r"data:image/[\w.+-]+;base64,([A-Za-z0-9+/=]+)"
MARK = "\ufffc[image]"
"""Stands for an image in a text."""

# The signatures below in base64. Other frameworks write it without the start of a data: URI.
_ENCODED_IMAGE = r"(?:data:image/[\w.+-]+;base64,|iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/]{40,}=*"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}


class Image:
    """A PNG, JPEG, GIF or WebP image, which are the formats that models take. In JSON it is a `data:` URI.

    Args:
        source: An image file's bytes, its `Path`, a `data:` URI, a PIL image or another `Image`. Any other
            string is refused, so that a remote caller cannot have a file read or an address fetched.

    Raises:
        InputError: The source is no such image, cannot be read, or has over 20 MB.
    """

    __slots__ = ("data", "media_type")

    def __init__(self, source: object) -> None:
        self.data = _bytes_of(source)
        named = f"{source}: " if isinstance(source, os.PathLike) else ""
        if len(self.data) > MAX_IMAGE_BYTES:
            raise InputError(f"{named}an image may have at most {MAX_IMAGE_BYTES // 10**6} MB")
        media_type = _media_type(self.data)
        if media_type is None:
            raise InputError(f"{named}this is not a PNG, JPEG, GIF or WebP image")
        self.media_type = media_type

    def __str__(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"

    def __repr__(self) -> str:
        return f"<{self.media_type} of {len(self.data):,} bytes>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Image) and self.data == other.data

    def __hash__(self) -> int:
        return hash(self.data)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        def validate(value: object) -> Image:
            try:
                return cls(value)
            except InputError as error:
                raise ValueError(error.message) from None

        return core_schema.no_info_plain_validator_function(
            validate, serialization=core_schema.to_string_ser_schema()
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "string", "description": "An image, as a data: URI."}


class Illustrated(str):
    """A text with one `MARK` for each of its `images`, which a model is sent in their places."""

    images: tuple[Image, ...]

    def __new__(cls, text: str, images: tuple[Image, ...] = ()) -> Self:
        made = super().__new__(cls, text)
        made.images = images
        return made


def is_image(value: object) -> bool:
    """Whether a value is an `Image`, a PIL image or the bytes of an image file."""
    if isinstance(value, bytes | bytearray):
        return _media_type(value) is not None
    return isinstance(value, Image) or _is_pil(value)


def without_images(text: str) -> str:
    """A text for a reader who is not sent its images: `[image]` stands for each, marked or encoded."""
    return re.sub(_ENCODED_IMAGE, "[image]", text.replace(MARK, "[image]"))


def _is_pil(value: object) -> bool:
    return any(kind.__module__ == "PIL.Image" and kind.__name__ == "Image" for kind in type(value).__mro__)


def _media_type(data: bytes | bytearray) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, data)), None)


def _bytes_of(source: Any) -> bytes:
    if isinstance(source, Image):
        return source.data
    if isinstance(source, bytes | bytearray):
        return bytes(source)
    try:
        if isinstance(source, os.PathLike):
            with Path(source).open("rb") as file:
                return file.read(MAX_IMAGE_BYTES + 1)
        if isinstance(source, str) and (uri := re.fullmatch(DATA_URI, source)):
            return base64.b64decode(uri[1])
        if _is_pil(source):
            return _encoded(source)
    except (OSError, ValueError) as error:
        raise InputError(f"the image cannot be read: {error}") from None
    raise InputError(f"an image is a Path, bytes, a data: URI or a PIL image, not {source!r:.60}")


def _encoded(picture: Any) -> bytes:
    buffer = io.BytesIO()
    if picture.format == "JPEG":
        # As a PNG, a photograph would be ten times as large.
        picture.save(buffer, "JPEG", quality=95, exif=picture.getexif())
    elif picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        picture.save(buffer, "PNG")
    else:
        picture.convert("RGBA").save(buffer, "PNG")
    return buffer.getvalue()
