"""The token by which a shop's server vouches for a user: a JSON Web Token (RFC 7519), signed with HS256."""

import hmac
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

LONGEST_LIFE_SECONDS = 3600
_CLOCK_ERROR_SECONDS = 60


def user_of(token: str, secret: str, now: float) -> str:
    """Raises ValueError. The token never chooses the algorithm, and nothing of it is read before its signature."""
    signed, _, signature = token.encode().rpartition(b".")
    expected = urlsafe_b64encode(hmac.digest(secret.encode(), signed, "sha256")).rstrip(b"=")
    if not hmac.compare_digest(signature, expected):
        raise ValueError("not a JWT that was signed with HS256 and this key's signing_secret")
    header, _, payload = signed.partition(b".")
    claims = _decoded(payload)
    user_id, starts, ends = claims.get("sub"), claims.get("nbf", now), claims.get("exp")
    if _decoded(header).get("alg") != "HS256":
        raise ValueError("its alg must be HS256")
    if type(user_id) not in (str, int):
        raise ValueError("its sub must be the user_id")
    if not isinstance(ends, int | float) or not ends <= now + LONGEST_LIFE_SECONDS + _CLOCK_ERROR_SECONDS:
        raise ValueError("its exp must be at most an hour ahead, in seconds since 1970")
    if ends <= now:
        raise ValueError("it has expired")
    if not isinstance(starts, int | float) or not starts <= now + _CLOCK_ERROR_SECONDS:
        raise ValueError("its nbf has not come yet")
    return str(user_id)


def _decoded(part: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(urlsafe_b64decode(part + b"==")))
    except (ValueError, TypeError):
        raise ValueError("its header and its claims must be JSON objects") from None
