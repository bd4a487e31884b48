"""The whole product on ML-100K, with default settings, judged from outside."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.over_http import hold_out, labels_of, score, train_and_serve
from tests.inprocess import Api


@pytest.fixture(scope="module")
def run(test_data, tmp_path_factory):
    data, test = hold_out(test_data / "ml-100k", seed=0)
    server = Api(tmp_path_factory.mktemp("movielens") / "home").start()
    try:
        yield server, data, test, train_and_serve(server, data)
    finally:
        server.stop()


def test_lists_are_as_accurate_as_the_peers_and_far_more_even(run):
    _, data, test, passes = run
    table = score(passes, data, test)
    assert table.loc["top_k", "of the peer"] >= 0.96, table
    for name in ("fair, pass 1", "fair, pass 3"):
        fair = table.loc[name]
        assert fair["of the peer"] >= 0.93, table
        assert fair["gini"] <= 0.75, table
        assert fair["coverage"] >= 0.68, table
        assert fair["light users"] >= 0.88, table
        assert not (data.liked.toarray()[np.arange(data.n_users)[:, None], passes[name].lists]).any()


def test_the_audit_equals_a_computation_from_the_responses_and_the_feedback(run):
    server, data, test, passes = run
    wanted = [set(np.flatnonzero(row).tolist()) for row in test.toarray()]
    answered = passes["fair, pass 1"]
    feedback = [
        {"user_id": user, "item_id": item, "request_id": request_id}
        for user, request_id in enumerate(answered.request_ids)
        for item in wanted[user]
    ]
    server.send(interactions=feedback)
    audit = server.get("/audit/fairness")
    lists = [row for name, served in passes.items() if name != "top_k" for row in served.lists.tolist()]
    assert (audit["lists"], audit["users"]) == (3 * data.n_users, data.n_users)

    slots = np.bincount(np.ravel(lists), minlength=data.n_items)
    assert audit["producer"]["gini"] == pytest.approx(np.abs(slots[:, None] - slots).mean() / (2 * slots.mean()))
    assert audit["producer"]["coverage"] == pytest.approx(np.mean(slots > 0))

    genres = [labels_of(item, data.item_groups)["genre"] for item in range(data.n_items)]
    exposure = Counter()
    for row in lists:
        for place, item in enumerate(row):
            exposure.update(dict.fromkeys(genres[item], 0.8**place / len(genres[item])))
    shares = {row["group"]: row["exposure_share"] for row in audit["producer"]["attributes"]["genre"]["groups"]}
    assert shares == pytest.approx({genre: amount / exposure.total() for genre, amount in exposure.items()}, abs=1e-6)

    def ndcg(user):
        gains = [1 / np.log2(place + 2) for place in range(20)]
        found = sum(gain for gain, item in zip(gains, answered.lists[user], strict=True) if item in wanted[user])
        return found / sum(gains[: len(wanted[user])])

    for attribute in ("gender", "age"):
        by_group = {}
        for user in range(data.n_users):
            # The user's three lists are one visit, and only the one that drew feedback is scored.
            by_group.setdefault(labels_of(user, data.user_groups)[attribute][0], []).append(ndcg(user))
        reported = {row["group"]: row["ndcg"] for row in audit["consumer"]["attributes"][attribute]["groups"]}
        assert reported == pytest.approx({group: np.mean(values) for group, values in by_group.items()}, abs=1e-6)
