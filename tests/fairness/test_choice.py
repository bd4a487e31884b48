from itertools import combinations, permutations

import numpy as np
import pytest

from multifr.data.groups import Grouping
from multifr.fairness.attention import assumed_weights
from multifr.fairness.choice import had_choice, room, share_range
from multifr.fairness.kernel import Memberships
from multifr.fairness.lists import MaxPer
from multifr.measurement.metrics import exposure_weights
from multifr.scoring.scored import Scored


@pytest.mark.parametrize("first_rank", [1, 21])
@pytest.mark.parametrize("k", [1, 3, 10])
@pytest.mark.parametrize(("inside", "outside"), [(0, 3), (3, 0), (1, 4), (4, 1), (3, 3)])
def test_the_range_is_that_of_every_possible_list(inside, outside, k, first_rank):
    weights = exposure_weights(min(k, inside + outside), first_rank)
    shares = [weights @ order / weights.sum() for order in permutations([1] * inside + [0] * outside, len(weights))]
    assert share_range(inside, outside, assumed_weights(k, first_rank).cumulative) == pytest.approx(
        (min(shares), max(shares))
    )


def test_a_list_has_a_choice_only_if_it_could_both_meet_and_miss():
    cases = [
        (300, 900, 0.35, 1, True),
        (300, 900, 0, 0.25, True),
        (300, 0, 0.35, 1, False),
        (300, 0, 0, 0.25, False),
        (0, 40, 0.35, 1, False),
        (1, 39, 0.35, 1, False),
        (2, 38, 0.35, 1, True),
        (1, 39, 0, 0.25, False),
        (300, 2, 0.35, 1, False),
        (0, 0, 0.35, 1, False),
    ]
    inside, outside, low, high, expected = map(np.array, zip(*cases, strict=True))
    assert had_choice(inside, outside, assumed_weights(20, 1).cumulative, low, high).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_room_under_max_per_is_that_of_the_longest_possible_list(seed):
    rng = np.random.default_rng(seed)
    authors, sellers, eligible = rng.integers(-1, 3, 12), rng.integers(3, size=12), np.arange(1, 12)

    def longest(items):
        lists = (chosen for size in range(len(items) + 1) for chosen in combinations(authors[items], size))
        return max(len(chosen) for chosen in lists if max(map(chosen.count, range(3))) <= 2)

    max_per = MaxPer.of([(Grouping.from_codes("abc", authors), 2)])
    keys = np.arange(12, dtype=np.int32)
    members = Memberships(np.arange(13, dtype=np.int32), sellers.astype(np.int32), np.ones(12, np.float32))
    inside, outside = room(Scored(keys, np.float32(keys) - 1), max_per, members, 3)
    assert inside.tolist() == [longest(eligible[sellers[eligible] == seller]) for seller in range(3)]
    assert outside.tolist() == [longest(eligible[sellers[eligible] != seller]) for seller in range(3)]
