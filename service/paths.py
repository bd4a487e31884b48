"""Path parameters for ids, which may hold slashes and line breaks."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Path
from starlette.convertors import StringConvertor, register_url_convertor

from multifr.store.rows import MAX_ID_LENGTH, NO_NUL


def routed_path(raw_path: bytes) -> str:
    """Decoded, but for slashes and percent signs. Or the user `7/export` would be taken for the export of user `7`."""
    segments = map(unquote, raw_path.split(b"/"))
    return "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)


class _Segment(StringConvertor):
    def convert(self, value: str) -> str:
        return unquote(value)


class _AnyText(_Segment):
    # Some proxies decode slashes.
    regex = r"[\s\S]+"


register_url_convertor("segment", _Segment())
register_url_convertor("text", _AnyText())

PathId = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH, pattern=NO_NUL, examples=["7"])]
