"""What a shop's server does, in the words of RFC 7515."""

import hashlib
import hmac
import json
import time
from base64 import urlsafe_b64encode


def _encoded(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


def token(secret, user_id, seconds=600, alg="HS256", **claims):
    parts = {"alg": alg, "typ": "JWT"}, {"sub": user_id, "exp": int(time.time()) + seconds} | claims
    signed = ".".join(_encoded(json.dumps(part, ensure_ascii=False).encode()) for part in parts)
    return f"{signed}.{_encoded(hmac.new(secret.encode(), signed.encode(), hashlib.sha256).digest())}"
