import asyncio
from unittest.mock import Mock

import pytest

from multifr.service.lists import recommender as module
from multifr.service.pacing import Pacer


@pytest.mark.parametrize(
    ("turn_seconds", "list_seconds", "expected"),
    [(0, 0, [4, 4]), (0.01, 0, [1] * 8), (0, 1, [2] * 4)],
    ids=["quick turns", "slow turns", "costly lists"],
)
def test_lists_wait_for_each_other_only_while_that_is_cheap(monkeypatch, turn_seconds, list_seconds, expected):
    pacer, now, batches = Pacer(), [0.0], []
    monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    pacer.note(list_seconds, 1)
    recommender = module.Recommender(Mock(), Mock(), pacer)
    monkeypatch.setattr(recommender, "_serve", lambda waiting: batches.append(len(waiting)))

    async def one_in_each_turn():
        for turn in range(12):
            if turn < 8:
                recommender.one(Mock())
            now[0] += turn_seconds
            await asyncio.sleep(0)

    asyncio.run(one_in_each_turn())
    assert batches == expected
