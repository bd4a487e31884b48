from collections import Counter

import pytest

from tests.servers import FAST_RECIPE
from tests.shop import HISTORIES


@pytest.mark.slow
def test_users_are_split_between_versions_and_audited_per_arm(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    active = server.get("/models")["models"][0]["version"]
    challenger = server.train(FAST_RECIPE | {"activate": False, "seed": 1})
    assert {each["version"]: each["active"] for each in server.get("/models")["models"]} == {
        active: True,
        challenger: False,
    }
    arms = [{"name": "control", "share": 0.7}, {"name": "challenger", "share": 0.3, "model_version": challenger}]
    server.call("PUT", "/policy", {"arms": arms})

    def split():
        results = server.post("/recommend", {"user_ids": list(HISTORIES), "record": True})["results"]
        return [(reply["arm"], reply["model_version"]) for reply in results]

    first = split()
    sizes = Counter(first)
    assert set(sizes) == {("control", active), ("challenger", challenger)}
    assert 0.2 < sizes["challenger", challenger] / len(first) < 0.4
    for (arm, _), size in sizes.items():
        assert server.get("/audit/fairness", arm=arm)["lists"] == size
    server.restart()
    assert split() == first


def test_blocked_groups_and_repeats_apply_at_once(shop_server):
    shop_server.send(interactions=[{"user_id": "u0", "item_id": "i199", "positive": False}])
    shop_server.call("PUT", "/policy", {"allow_repeats": True})
    everything = set(shop_server.listed("u0", k=500))
    assert set(HISTORIES["u0"]) <= everything
    assert "i199" not in everything

    shop_server.call("PUT", "/policy", {"blocked": [{"attribute": "provider", "group": "chain"}]})
    similar = [item["item_id"] for item in shop_server.get("/similar/i0")["items"]]
    for listed in (shop_server.listed("u0"), shop_server.listed("nobody", policy="top_k"), similar):
        assert [int(item[1:]) % 5 for item in listed] == [4] * 20
