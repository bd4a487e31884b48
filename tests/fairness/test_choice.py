from itertools import permutations

import numpy as np
import pytest

from multifr.fairness.choice import had_choice, share_range
from multifr.measurement.metrics import exposure_weights


@pytest.mark.parametrize("first_rank", [1, 21])
@pytest.mark.parametrize("k", [1, 3, 10])
@pytest.mark.parametrize(("inside", "outside"), [(0, 3), (3, 0), (1, 4), (4, 1), (3, 3)])
def test_the_range_is_that_of_every_possible_list(inside, outside, k, first_rank):
    weights = exposure_weights(min(k, inside + outside), first_rank)
    shares = [weights @ order / weights.sum() for order in permutations([1] * inside + [0] * outside, len(weights))]
    assert share_range(np.array(inside), np.array(outside), k) == pytest.approx((min(shares), max(shares)))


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
    assert had_choice(inside, outside, 20, low, high).tolist() == expected.tolist()
