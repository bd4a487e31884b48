"""Conditional requests (RFC 9110, section 13)."""

import re

from fastapi import Request

# A tag may hold commas. One without its quotes is taken too.
_TAG = re.compile(r'(?:W/)?("[^"]*"|[^\s,]+)')


def matches(request: Request, header: str, etag: str) -> bool:
    """Whether the header, which may be a list and come in several lines, names `etag` or is `*`.

    Weak tags count also in `If-Match`, because a proxy that compresses replies marks ours as weak.
    """
    tags = _TAG.findall(",".join(request.headers.getlist(header)))
    return not {"*", etag, etag.strip('"')}.isdisjoint(tags)
