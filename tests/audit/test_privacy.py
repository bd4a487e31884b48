"""No sum or difference of a reply's figures is a figure of a group of fewer than 10 users."""

import csv
import io
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multifr.audit.arms import compare_arms
from multifr.audit.queries import Filters, SeriesQuery
from multifr.audit.series import series
from multifr.audit.suppression import Breakdowns, safe_cells
from multifr.data.groups import Grouping
from tests.audit.desk import groups


def served_shop(desk, profiles, scores_nothing):
    """Everybody gets one list, and scores 1 or 0."""
    desk.stock(len(profiles), 5, profiles.__getitem__)
    desk.set_policy(arms=[{"name": "idle", "share": 0.1}])
    served = [desk.serve(user, [0, 1, 2]) for user in range(len(profiles))]
    desk.send([(user, 0, {"request_id": each}) for user, each in enumerate(served) if not scores_nothing(user)])
    return desk


def total(rows):
    """How many users the rows' figures rest on, and the sum of their scores."""
    shown = [(row["users"] - row["users_left_out"], row["ndcg"]) for row in rows if row["ndcg"] is not None]
    return np.array([(users, users * ndcg) for users, ndcg in shown]).sum(axis=0)


@pytest.mark.parametrize("few", [{"gender": "X"}, {}])
def test_a_few_users_whom_no_group_shows_are_left_out_of_every_total(embedded_desk, few):
    profiles = [{"gender": "FM"[user % 2]} for user in range(40)] + [few] * 3
    desk = served_shop(embedded_desk, profiles, lambda user: user >= 30)
    audit, query = desk.audit(), SeriesQuery(step="1h")
    table = csv.DictReader(io.StringIO(desk.audit(format="csv").decode("utf-8-sig")))
    totals = [
        audit["consumer"]["overall"],
        *(row for row in table if row["section"] == "consumer.overall"),
        *desk.ask(partial(series, query=query), query)["points"],
        *desk.ask(compare_arms, Filters())["results"],
    ]
    assert [float(row["ndcg"]) for row in totals] == pytest.approx([30 / 40] * 4)
    assert (totals[0]["users"], totals[0]["users_left_out"]) == (43, 3)
    assert [groups(audit, "consumer", "gender")[name]["ndcg"] for name in "FM"] == pytest.approx([15 / 20] * 2)


@pytest.mark.parametrize("unlabelled", [0, 4, 30])
def test_another_attribute_gives_no_total_to_subtract_from(embedded_desk, unlabelled):
    genders = ["X"] * 3 + ["F"] * 37 + ["M"] * 60
    profiles = [{"gender": gender, "age": str(user % 2)} for user, gender in enumerate(genders)] + [{}] * unlabelled
    audit = served_shop(embedded_desk, profiles, lambda user: user < 3).audit()
    gender, age = (groups(audit, "consumer", name) for name in ("gender", "age"))
    assert total([age["0"], age["1"]]) - total([gender["F"], gender["M"]]) == pytest.approx([10, 7])
    assert [row["users_left_out"] for row in (age["0"], age["1"], gender["F"], gender["M"])] == [0, 0, 0, 7]
    assert "Leaves out 7" in gender["M"]["reason"]
    assert audit["consumer"]["attributes"]["gender"]["status"] == "ok"


def test_the_row_without_a_label_gives_way_before_a_named_group(embedded_desk):
    tiers = [{"tier": "secret"}] * 2 + [{"tier": "gold"}] * 58 + [{}] * 20
    profiles = [tier | {"age": str(user % 2)} for user, tier in enumerate(tiers)]
    found = groups(served_shop(embedded_desk, profiles, lambda user: user < 2).audit(), "consumer", "tier")
    assert {name: row["users_left_out"] for name, row in found.items()} == {"gold": 0, "(pooled)": None, "(unknown)": 8}


def published(*breakdowns):
    return np.array(
        [
            breakdown.counted & (breakdown.rows == row)
            for breakdown in breakdowns
            for row in range(len(breakdown.sizes))
        ],
        float,
    )


def derivable(rows, users):
    return np.allclose(rows.T @ np.linalg.lstsq(rows.T, users.astype(float))[0], users)


@settings(max_examples=150)
@given(st.integers(0, 10_000), st.integers(0, 300))
def test_no_combination_of_figures_gives_a_small_group_or_a_small_cell(seed, n_users):
    rng = np.random.default_rng(seed)
    codes = {name: rng.choice(5, n_users, p=rng.dirichlet(np.full(5, 0.7))) - 1 for name in "ab"}
    anonymous = np.arange(n_users) < rng.choice([0, 2, 12])
    groupings = {name: Grouping.from_codes("wxyz", np.where(anonymous, -1, each)) for name, each in codes.items()}
    breakdowns = Breakdowns.of(groupings, np.arange(n_users))
    a, b, crossed = *breakdowns.attributes.values(), breakdowns.crossed("a", "b")
    margins, everything = published(breakdowns.overall, a, b), published(breakdowns.overall, a, b, crossed)
    assert all(users == 0 or users >= 10 for users in everything.sum(axis=1))
    for breakdown in (a, b):
        for users in (*(breakdown.rows == row for row in range(5)), breakdown.sizes[breakdown.rows] < 10):
            assert not (0 < users.sum() < 10 and derivable(everything, users))
    for row, column in product(range(5), repeat=2):
        users = (a.rows == row) & (b.rows == column)
        assert not 0 < users.sum() < 10 or not derivable(everything, users) or derivable(margins, users)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([0, 0, 1, 4, 6, 9, 10, 30]), min_size=16, max_size=16))
def test_no_rows_less_any_columns_leave_a_few_users(table):
    sizes = np.array([size for size in table if size], int)
    rows, columns = np.divmod(np.flatnonzero(table), 4)
    shown = safe_cells(rows, columns, sizes, np.ones(len(sizes), bool))
    sides = np.array(list(product([False, True], repeat=8)))
    cuts = sides[:, rows] != sides[:, 4 + columns]
    left = cuts & ~shown
    few = (left @ sizes > 0) & (left @ sizes < 10)
    assert set(map(bytes, left[few])) <= set(map(bytes, cuts)), "the totals alone do not give these cells"


def test_cells_that_reveal_nothing_stay():
    rows, columns = np.divmod(np.arange(9), 3)
    sizes = np.array([5, 6, 20, 7, 8, 20, 20, 20, 20])
    assert (safe_cells(rows, columns, sizes, np.ones(9, bool)) == (sizes >= 10)).all()
    sizes = np.array([3, 11, 50, 12, 13, 50, 50, 50, 50])
    assert (safe_cells(rows, columns, sizes, np.ones(9, bool)) == (sizes == 50)).all()
    sizes = np.array([3, 11, 50, 12, 50, 13, 50, 50, 50])
    assert safe_cells(rows, columns, sizes, np.ones(9, bool)).sum() == 5
