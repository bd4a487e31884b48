import pytest

from tests.servers import wait_for


@pytest.mark.slow
def test_fake_guests_do_not_promote_an_item_and_the_audit_names_it_also_after_training(start_api, trained_home):
    server = start_api(copy_of=trained_home)
    rare = server.listed("nobody", policy="top_k", k=500)[-1]
    clicks = [
        {"session_id": f"s{n}", "item_id": item, "event_type": "click"} for n in range(50) for item in ("i0", rare)
    ]

    def named():
        return {
            each["item_id"]: each["strangers_not_counted"] for each in server.get("/audit/fairness")["unusual_traffic"]
        }

    def assert_unmoved():
        rows = [server.listed(user, policy="top_k", k=12, record=False) for user in ("nobody", "u0", "u1", "u2", "u3")]
        rows.append(server.listed("nobody", policy="top_k", k=12, record=False, context="i0"))
        assert not any(rare in row for row in rows)

    for click in clicks:
        server.send(interactions=[click])
    assert_unmoved()
    wait_for(lambda: named().get(rare) == 50)
    assert_unmoved()
    server.train()
    assert_unmoved()
    assert named()[rare] >= 40
    assert any(f"Item {rare} may have had fake clicks" in each for each in server.get("/audit/fairness")["findings"])
