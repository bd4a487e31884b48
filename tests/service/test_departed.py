"""Expired guests and erased users take no room in a version."""

import numpy as np
import pytest
from sqlalchemy import delete, func, select

from multifr.settings import Settings
from multifr.store import schema
from multifr.store.store import Store
from multifr.store.training.partitioning import forget_rewrites
from multifr.store.training.versions import load_version
from multifr.store.users.guests import expire_guests
from tests import shop

GUESTS = 3000


@pytest.mark.slow
def test_the_next_version_is_back_at_its_size_and_knows_each_user_by_their_key(start_api, trained_home):
    api = start_api(copy_of=trained_home)
    first = api.get("/recommend/u0")["model_version"]
    visits = [
        {"session_id": f"s{n}", "item_id": f"i{n % 200}", "event_type": "view" if n % 10 else "purchase"}
        for n in range(GUESTS)
    ]
    late = [{"user_id": "late", "item_id": item} for item in shop.HISTORIES["u1"]]
    api.send(interactions=visits)
    api.send(interactions=late)
    api.call("DELETE", "/users/u0")
    with Store.open(Settings(home=api.home), migrated=True) as store:
        expire_guests(store.records, 0)
        second = api.train()
        before, after = (load_version(store.records, store.artifacts, name) for name in (first, second))
        sizes = [sum(array.nbytes for array in each.to_arrays().values()) for each in (before, after)]
        assert len(after.scoring.timelines) == shop.N_USERS and sizes[1] < 1.1 * sizes[0]
        assert after.scoring.users[[0, -1]].tolist() == [1, shop.N_USERS + GUESTS]
        assert np.isin(after.fairness.users, after.scoring.users).all()
        for user, like in (("late", "u1"), ("u2", "u2")):
            reply = api.get(f"/recommend/{user}", policy="top_k", k=10)
            listed = [item["item_id"] for item in reply["items"]]
            assert (reply["model_version"], reply["source"]) == (second, "model")
            assert not set(listed) & set(shop.HISTORIES[like])
            assert sum(shop.aisle(item) == int(like[1:]) for item in listed) >= 7

        def rewrites():
            forget_rewrites(store)
            with store.records.read() as connection:
                return connection.scalar(select(func.count()).select_from(schema.rewritten_users))

        assert rewrites() == GUESTS
        with store.records.write() as connection:
            connection.execute(delete(schema.versions).where(schema.versions.c.version == first))
        assert rewrites() == 0
