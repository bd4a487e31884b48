"""Path parameters for ids, which may hold slashes and line breaks."""

from typing import Annotated

from fastapi import Path
from starlette.convertors import PathConvertor, register_url_convertor

from multifr.store.rows import MAX_ID_LENGTH, NO_NUL


class _AnyText(PathConvertor):
    regex = r"[\s\S]+"


register_url_convertor("text", _AnyText())

PathId = Annotated[str, Path(min_length=1, max_length=MAX_ID_LENGTH, pattern=NO_NUL, examples=["7"])]
