import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from multifr.data.groups import POOLED, Grouping, popularity_groups

label_sets = st.sets(st.sampled_from("abcde"), max_size=3)


def grouping_of(labels_by_member, n_members):
    labels = sorted(set().union(*labels_by_member.values()))
    pairs = [(member, labels.index(label)) for member, own in labels_by_member.items() for label in own]
    return Grouping.from_pairs(labels, *np.array(pairs, int).reshape(-1, 2).T, n_members)


@given(st.dictionaries(st.integers(0, 7), label_sets), st.dictionaries(st.integers(0, 11), label_sets))
@example({0: {"a"}, 3: {"b", "c"}}, {8: {"c"}, 9: set(), 11: {"b", "c"}})
def test_replacing_some_members_equals_building_afresh(before, changes):
    patched = grouping_of(before, 8).replacing(np.array(list(changes), int), grouping_of(changes, 12))
    expected = grouping_of(before | changes, 12)
    assert patched.labels == expected.labels
    assert np.array_equal(patched.membership.toarray(), expected.membership.toarray())


def test_an_item_in_two_groups_gives_each_half():
    assert grouping_of({0: {"a", "b"}, 1: {"b"}}, 3).totals(np.array([4, 1, 9])).tolist() == [2, 3]


def test_groups_under_ten_users_are_pooled_and_unknown_users_stay_unknown():
    pooled = Grouping.from_codes(
        ["rare", "common", "empty", "scarce"], np.repeat([0, 1, 3, -1], [9, 10, 2, 4])
    ).pooled()
    assert dict(zip(pooled.labels, pooled.sizes(), strict=True)) == {"common": 10, POOLED: 11}
    assert (pooled.codes[-4:] == -1).all()


def test_a_callers_own_pooled_and_unknown_join_the_reserved_rows():
    pooled = Grouping.from_codes(["(Pooled)", "rare", "(unknown)"], np.repeat([0, 1, 2], [10, 2, 10])).pooled()
    assert (pooled.labels, pooled.codes.tolist()) == ((POOLED,), [0] * 12 + [-1] * 10)


@given(st.lists(st.integers(0, 6), max_size=40))
def test_popularity_follows_the_counts_and_ties_share_a_group(counts):
    counts = np.array(counts, int)
    codes = popularity_groups(counts).codes
    assert ((codes == 0) == (counts == 0)).all()
    assert (codes[:, None] >= codes)[counts[:, None] >= counts].all()


def test_distinct_counts_fall_into_equal_fifths():
    assert popularity_groups(np.arange(101)).sizes().tolist() == [1, 20, 20, 20, 20, 20]
