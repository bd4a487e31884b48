from urllib.parse import urlencode

from hypothesis import given
from hypothesis import strategies as st

from multifr.service.lists import shortcut
from multifr.service.lists.schemas import ListOptions

OF_EACH_REQUEST = {"request_id": None, "next_cursor": None}
VALUES = ["", "3", "0", "true", "top_k", "i1", "i2", "provider:indie", "aisle:aisle-1", "é", "a+b"]


@given(
    st.sampled_from(["u1", "new", "a/b", "%0A", "%00", "x" * 257]),
    st.lists(st.tuples(st.sampled_from([*ListOptions.model_json_schema()["properties"]]), st.sampled_from(VALUES))),
)
def test_the_shortcut_answers_as_fastapi_does(shop_server, monkeypatch, user, options):
    def ask():
        reply = shop_server.http.get(f"/recommend/{user}?{urlencode([*options[:3], ('record', 0), ('seed', 1)])}")
        return reply.status_code, reply.headers["content-type"], reply.json() | OF_EACH_REQUEST

    direct = ask()
    with monkeypatch.context() as patch:
        patch.setattr(shortcut, "_PREFIX", "/nothing")
        assert ask() == direct


def test_head_logs_no_list_and_moves_no_price(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    api.call("PUT", "/policy", {"targets": [{"attribute": "provider", "group": "indie", "min_share": 0.5}]})
    before = api.listed("u1", seed=1, record=False, k=100)
    for _ in range(100):
        reply = api.http.head("/recommend/u1?record=true")
        assert (reply.status_code, reply.content) == (200, b"")
    assert api.listed("u1", seed=1, record=False, k=100) == before
    for _ in range(100):
        api.get("/recommend/u1")
    assert api.listed("u1", seed=1, record=False, k=100) != before
    assert api.get("/audit/fairness")["lists"] == 100
