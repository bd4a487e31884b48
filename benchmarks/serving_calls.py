"""The requests that serving.py times, as `wrk`'s Lua."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    """A request that follows an event has that event's `sender`, from the visitor's number and the number of users."""

    request: str
    sender: Callable[[int, int], dict[str, Any]] | None = None


LIST = Call('get("/recommend/%d?k=%d%s", any(users), k, options)')
CALLS = {
    "a list": LIST,
    "/page of three rows of 8": Call(
        """post("/page", '{"user_id": "%d", "rows": [{"k": 8}, {"k": 8}, {"k": 8}]}', any(users))"""
    ),
    "/rank of 50": Call("""post("/rank", '{"user_id": "%d", "item_ids": [%s]}', any(users), some_items(50))"""),
    "a list with a context": Call('get("/recommend/%d?k=%d&context=%d", any(users), k, any(items))'),
    "a list just after the user's event": Call(
        'get("/recommend/%d?k=%d", (first + sent) % users, k)', lambda user, users: {"user_id": user % users}
    ),
    "a guest's list just after their click": Call(
        """post("/recommend", '{"session_id": "guest-%d", "k": %d}', first + sent, k)""",
        lambda guest, _: {"session_id": f"guest-{guest}", "event_type": "click"},
    ),
    "an event write": Call(
        """post("/interactions", '{"interactions": [{"user_id": "%d", "item_id": "%d"}]}', any(users), any(items))"""
    ),
}
_SCRIPT = """
local sent = -1
local function any(count) return math.random(0, count - 1) end
local function get(...) return wrk.format("GET", string.format(...)) end
local function post(path, ...)
  return wrk.format("POST", path, {["Content-Type"] = "application/json"}, string.format(...))
end
local function some_items(count)
  local ids, start = {}, any(items)
  for place = 1, count do ids[place] = '"' .. (start + place * math.floor(items / count)) % items .. '"' end
  return table.concat(ids, ",")
end
math.randomseed(first)
request = function()
  sent = sent + 1
  if sent == most then wrk.thread:stop() end
  return REQUEST
end
done = function(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read + summary.errors.connect
  print(summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""


def script_of(call: Call, **variables: int | str) -> str:
    """It reads `users`, `items`, `k`, `options`, the number of the `first` visitor, and the `most` to send, or -1."""
    settings = "".join(f"local {name} = {value!r}\n" for name, value in variables.items())
    return settings + _SCRIPT.replace("REQUEST", call.request)
