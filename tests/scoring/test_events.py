import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multifr.data.events import BROWSED, CHOSEN, REJECTED, RETURNED, Events
from multifr.scoring.history import History
from multifr.scoring.live import LiveHistories
from multifr.scoring.model import arrange
from multifr.scoring.query import ruled_out

EFFECTS = st.sampled_from([BROWSED, CHOSEN, CHOSEN, REJECTED, RETURNED])
STORIES = st.lists(st.tuples(st.integers(0, 2), EFFECTS, st.integers(1, 3)), min_size=1, max_size=10)


def events_of(story):
    items, effects, units = zip(*story, strict=True)
    return Events.of(0, items, np.arange(len(story)), effects, values=units)


def standing(history):
    return set(history.liked.tolist()), *(set(ruled_out(history, repeats).tolist()) for repeats in (False, True))


@settings(max_examples=300)
@given(STORIES)
def test_an_item_s_standing_is_that_of_reading_its_events_in_turn(story):
    liked, done, rejected = set(), set(), set()
    for item in {item for item, _, _ in story}:
        disliked, bought, kept = False, False, 0
        for _, effect, units in (event for event in story if event[0] == item):
            if effect == CHOSEN:
                disliked, bought, kept = False, True, kept + units
            elif effect == RETURNED and units < kept:
                kept -= units
            elif effect != BROWSED:
                disliked, bought, kept = True, False, 0
        (rejected if disliked else liked).add(item)
        if bought or item in rejected:
            done.add(item)
    assert standing(History.of_events(events_of(story))) == (liked, done, rejected)


@pytest.mark.slow
@settings(max_examples=300)
@given(STORIES, st.integers(0, 9))
def test_it_does_not_matter_where_training_fell_among_the_events(story, cut):
    events = events_of(story)
    histories = LiveHistories(*arrange(events[:cut], 1))
    for at in range(cut, len(story)):
        histories.of(0)
        histories.add(events[at : at + 1])
    assert standing(histories.of(0)) == standing(History.of_events(events))
