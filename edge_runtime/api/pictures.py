"""A request's body as a picture, decoded no larger than its use needs."""

import io
import threading
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from PIL import Image

from fedprompt.core.images import decode_image

MAX_PIXELS = 16_000_000

_ENOUGH_PIXELS = 1000  # along the longer side; more than any model's input
_decoding = threading.Lock()  # only a JPEG can be decoded without its full size in memory


def picture_body(what: str) -> dict[str, Any]:
    """For a route's `openapi_extra`."""
    return {
        "requestBody": {
            "description": what,
            "required": True,
            "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}},
        }
    }


def shares_of(box: Iterable[float], size: tuple[int, int]) -> list[float]:
    """Left, top, right and bottom, from 0 to 1."""
    return [round(float(edge) / side, 4) for edge, side in zip(box, 2 * size, strict=True)]


def _decode(body: bytes) -> Image.Image:
    with _decoding:
        return decode_image(io.BytesIO(body), "The request's body", MAX_PIXELS, _ENOUGH_PIXELS)


async def _picture(request: Request) -> Image.Image:
    return await run_in_threadpool(_decode, await request.body())


# It may be smaller than what was sent, so give places in it as shares of its width and height.
Picture = Annotated[Image.Image, Depends(_picture)]
