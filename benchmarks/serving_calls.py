"""The requests that serving.py times, as `wrk`'s Lua."""

from collections.abc import Sequence
from uuid import uuid4

LIST = 'get("/recommend/%d?k=%d%s", any(users), k, options)'
_EVENT = """post("/interactions", '{"interactions": [{"user_id": "%d", "item_id": "%d"}]}', user(turn), any(items))"""
_CLICK = """post("/interactions", '{"interactions": [{"session_id": "%s", "item_id": "%d", "event_type": "click"}]}',
  guest(turn), any(items))"""
# Each is the requests of one turn. `earlier` is a turn whose requests have been answered.
CALLS = {
    "a list": (LIST,),
    "/page of three rows of 8": (
        """post("/page", '{"user_id": "%d", "rows": [{"k": 8}, {"k": 8}, {"k": 8}]}', any(users))""",
    ),
    "/rank of 50": ("""post("/rank", '{"user_id": "%d", "item_ids": [%s]}', any(users), some_items(50))""",),
    "a context list": ('get("/recommend/%d?k=%d&context=%d", any(users), k, any(items))',),
    "a user's event": (_EVENT,),
    "their list just after": (_EVENT, 'get("/recommend/%d?k=%d", user(earlier), k)'),
    "a guest's click": (_CLICK,),
    "the guest's list just after": (
        _CLICK,
        """post("/recommend", '{"session_id": "%s", "k": %d}', guest(earlier), k)""",
    ),
}
_SCRIPT = """
local sent, turn, earlier = 0, 0, 0
local function any(count) return math.random(0, count - 1) end
local function user(at) return (run + at * 7919) % users end
local function guest(at) return run .. "-" .. at end
local function get(...) return wrk.format("GET", string.format(...)) end
local function post(path, ...)
  return wrk.format("POST", path, {["Content-Type"] = "application/json"}, string.format(...))
end
local function some_items(count)
  local ids, first = {}, any(items)
  for place = 1, count do ids[place] = '"' .. (first + place * math.floor(items / count)) % items .. '"' end
  return table.concat(ids, ",")
end
local steps = {STEPS}
math.randomseed(run)
request = function()
  turn = math.floor(sent / #steps)
  earlier, sent = math.max(turn - 32, 0), sent + 1
  return steps[(sent - 1) % #steps + 1]()
end
done = function(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read + summary.errors.connect
  print(summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""


def script_of(steps: Sequence[str], users: int, items: int, k: int, options: str) -> str:
    """Each run has guests and events of its own, since a repeated event may cost less."""
    settings = f'local users, items, k, options, run = {users}, {items}, {k}, "{options}", {uuid4().int % 10**9}'
    return settings + _SCRIPT.replace("STEPS", ", ".join(f"function() return {step} end" for step in steps))
