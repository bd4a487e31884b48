"""One digest for both forms of a sealed report.

It is the SHA-256 of the report's canonical JSON. That holds the SHA-256 of the page, and the page ends with the JSON.
"""

import hashlib
import json
from typing import Any

from multifr.errors import InvalidInput

# Where the page shows the digest. It is still empty when the page is hashed.
_SHOWN = b'<code id="digest">%b</code>'
_DATA, _END = b'\n<script type="application/json" id="report">', b"</script>\n"


def seal(content: dict[str, Any], page: bytes) -> tuple[str, bytes, bytes]:
    """The digest, the JSON form and the page."""
    content = content | {"page_sha256": hashlib.sha256(page).hexdigest()}
    digest = _digest(content)
    document = json.dumps({"digest": digest} | content, separators=(",", ":")).encode()
    page = page.replace(_SHOWN % b"", _SHOWN % digest.encode(), 1)
    return digest, document, page + _DATA + document.replace(b"<", b"\\u003c") + _END


def verified(file: bytes) -> dict[str, Any]:
    """The report that a file of either form holds. Raises unless it matches the digest that it states."""
    page, is_page, document = (b"", b"", file) if file.lstrip().startswith(b"{") else file.rpartition(_DATA)
    try:
        report = json.loads(document.removesuffix(_END), object_pairs_hook=_once_each)
        digest, page_sha256 = str(report["digest"]), report["page_sha256"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidInput(
            "This is not a sealed report, or not all of one. Get it with `multifr reports get`."
        ) from None
    if _digest({name: value for name, value in report.items() if name != "digest"}) != digest:
        raise InvalidInput("The report does not match its digest: it was changed after it was sealed.")
    blank = page.replace(_SHOWN % digest.encode(), _SHOWN % b"", 1)
    if is_page and (blank == page or hashlib.sha256(blank).hexdigest() != page_sha256):
        raise InvalidInput("The page does not match its digest: it was changed after it was sealed.")
    return dict(report)


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A reader might believe the first of two fields of one name, and the digest would cover the second."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field comes twice")
    return fields
