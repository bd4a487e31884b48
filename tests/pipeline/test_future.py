"""Training on dated events."""

from dataclasses import replace

import numpy as np
import pytest

from multifr.data.dataset import Dataset
from multifr.data.events import BROWSED, CHOSEN, REJECTED, Events
from multifr.errors import InvalidInput
from multifr.recipe import Recipe
from multifr.scoring.scorer import Scorer
from multifr.trainer.gate import clearly_worse
from multifr.trainer.pipeline.holdout import chooses_again, goal_types, hold_out
from multifr.trainer.pipeline.replay import replay
from tests.models.planted import train_briefly
from tests.scoring.planted import HOUR, N_ITEMS, N_USERS, START, all_features, catalogue, chances, model_of, shop_events

SHAPE = N_USERS, N_ITEMS + 1
RECIPE = {"wrmf": {"factors": 8, "regularisation": 5, "confidence": 3}, "multi_fr": {"enabled": False}}


def trained_on(events, **recipe):
    data = Dataset(*events.matrices(SHAPE), np.ones(SHAPE[1], bool))
    return train_briefly(data, Recipe(**RECIPE | recipe), events)


def joined(*parts):
    names = ("users", "items", "times", "dated", "effects", "types", "values", "positions")
    return replace(parts[0], **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@pytest.fixture(scope="module")
def grocer():
    """Its last tenth of events has the position 1."""
    events = shop_events()
    return trained_on(replace(events, positions=(events.times > np.quantile(events.times, 0.9)).astype(np.int64)))


def features_at(events, holdout, place):
    """Of one moment of `holdout`, with everything fitted and replayed on `events`."""
    later = events.times >= holdout.later.times[0]
    holdout = replace(holdout, past=events[~later], later=events[later].in_time_order())
    scorer = Scorer(model_of(holdout.past))
    pool = scorer.stock(catalogue(), np.ones(N_ITEMS, bool))
    for number, (moment, _) in enumerate(replay(scorer, holdout, lambda done: None)):
        if number == place:
            return np.append(all_features(scorer, moment.user, pool), scorer.now)


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 40, 150])
def test_no_feature_of_a_moment_reads_that_moment_or_anything_later(place):
    events = shop_events()
    events = replace(events, times=events.times // (5 * HOUR))
    holdout = hold_out(events, [""], np.ones(N_ITEMS, bool), repeats=True)
    time, rng = holdout.moments[place].time, np.random.default_rng(place)
    assert holdout.future and holdout.past.times.max() < holdout.moments[0].time

    def scrambled(which):
        items = np.where(which, rng.integers(N_ITEMS, size=len(events), dtype=np.int32), events.items)
        effects = np.where(which & (rng.random(len(events)) < 0.3), np.int8(REJECTED), events.effects)
        return features_at(replace(events, items=items, effects=effects), holdout, place)

    seen = features_at(events, holdout, place)
    assert (scrambled(events.times >= time) == seen).all()
    assert (scrambled(events.times == time - 1) != seen).any()


def test_the_blend_beats_every_rule_and_says_what_each_signal_adds(grocer):
    card = grocer.card
    assert card["judged_on"] == "future" and card["repeats"]
    rules = {rule["name"]: rule["ndcg"] for rule in card["rules"]}
    assert {"most popular", "trending", "own favourites", "neighbours of recent events"} <= rules.keys()
    assert card["metrics"]["ndcg"] > max(rules.values()) == card["metrics"]["best_rule_ndcg"]
    assert {each["name"]: each["adds_ndcg"] for each in card["signals"]}["neighbours"] > 0.02


@pytest.mark.slow
def test_scores_are_calibrated_chances(grocer):
    scorer, predicted, happened = Scorer(grocer.judged), [], []
    for moment, _ in replay(scorer, grocer.holdout, lambda done: None):
        predicted.append(chances(scorer, moment.user, SHAPE[1], repeats=True))
        happened.append(np.isin(np.arange(SHAPE[1]), moment.relevant))
    predicted, happened = np.concatenate(predicted), np.concatenate(happened)
    for low, high in ((0, 0.01), (0.01, 0.1), (0.1, 1)):
        band = (predicted > low) & (predicted <= high)
        assert abs(happened[band].sum() - predicted[band].sum()) < 3.5 * predicted[band].sum() ** 0.5


@pytest.mark.slow
def test_a_signal_that_earns_nothing_is_dropped():
    rng = np.random.default_rng(0)
    items = np.minimum(rng.geometric(0.03, 4000), N_ITEMS)
    noise = Events.of(rng.integers(N_USERS, size=4000), items, START + rng.random(4000) * 1000 * HOUR)
    scoring = trained_on(noise).model.scoring
    assert "neighbours" not in scoring.signals


def test_training_finds_out_whether_users_choose_again():
    films = shop_events(repeats=0)
    robot = Events.of(0, np.zeros(2000), START + HOUR * np.arange(2000))
    resent = replace(films, times=films.times + 1)
    rated = replace(films, times=films.times + 100 * HOUR, types=films.types + 1)
    assert chooses_again(shop_events(repeats=0.1))
    assert not any(chooses_again(joined(films, more)) for more in (robot, resent, rated))


def test_undated_events_and_one_order_per_user_keep_the_random_split():
    events, available = shop_events(repeats=0), np.ones(N_ITEMS, bool)
    for same in (replace(events, dated=~events.dated), replace(events, times=START + events.users)):
        assert not hold_out(same, [""], available, repeats=False).future


@pytest.mark.slow
def test_training_learns_that_a_cart_says_more_than_a_view():
    rng, rows = np.random.default_rng(0), []
    for user, visit in np.ndindex(N_USERS, 4):
        time, looked_at = START + (visit + rng.random()) * 100 * HOUR, rng.choice(N_ITEMS, 4, replace=False)
        rows += [(user, item, time, BROWSED, int(place == 0)) for place, item in enumerate(looked_at)]
        rows.append((user, looked_at[0 if rng.random() < 0.7 else 1], time + 60, CHOSEN, 2))
    *columns, types = zip(*rows, strict=True)
    events = Events.of(*columns, types=types, type_names=("view", "cart", "purchase"))
    trained = trained_on(events)
    assert trained.card["goal_events"] == ["purchase"]
    scorer = Scorer(trained.model.scoring)
    scorer.observe(Events.of(N_USERS, [5, 6, 7], scorer.now, BROWSED, types=[1, 0, 1], type_names=("cart", "view")))
    viewed, in_cart, other = chances(scorer, N_USERS, SHAPE[1])[[5, 6, 8]]
    assert in_cart > 2 * viewed > 4 * other
    worth = {kind["type"]: kind for kind in trained.card["event_worth"]}
    assert {name: kind["share"] for name, kind in worth.items()} == {"cart": 0.2, "view": 0.6, "purchase": 0.2}
    assert worth["cart"]["same_item"] > 2 * worth["view"]["same_item"] > 2 * worth["purchase"]["same_item"]
    assert goal_types(events, ["Add to Cart"]) == ["cart"]
    with pytest.raises(InvalidInput, match=r"goal_events: .*'like'.*cart, purchase, view"):
        goal_types(events, ["like"])


def objection(new, active, position=0):
    return clearly_worse(new, active.model.scoring, position, active.card)


@pytest.mark.slow
@pytest.mark.parametrize("dated", [True, False])
def test_a_best_seller_does_not_block_retraining(dated):
    events = shop_events(repeats=0, length=8)
    hit = Events.of(np.arange(0, N_USERS, 2), np.full(N_USERS // 2, N_ITEMS), events.times.max() + np.arange(150))
    events, hit = (replace(part, dated=part.dated & dated) for part in (events, hit))
    assert objection(trained_on(joined(events, replace(hit, positions=hit.positions + 1))), trained_on(events)) is None


@pytest.mark.slow
def test_a_version_that_is_worse_on_the_same_new_events_is_held_back(grocer):
    events = shop_events()
    active, blend = trained_on(events[events.times <= np.quantile(events.times, 0.9)]), grocer.judged.everything
    assert objection(grocer, active) is None
    blind = replace(grocer.judged, everything=replace(blend, weights=blend.weights * 0))
    assert "on the same held-out events" in objection(replace(grocer, judged=blind), active)


def test_without_new_events_the_cards_decide(grocer):
    metrics = grocer.card["metrics"]
    worse = replace(grocer, card=grocer.card | {"metrics": metrics | {"ndcg": metrics["ndcg"] / 2}})
    assert objection(grocer, grocer, 1) is None and "the active version's is" in objection(worse, grocer, 1)


@pytest.mark.slow
def test_a_basket_page_lists_what_shares_a_basket_with_its_items():
    rng, rows = np.random.default_rng(0), []
    for user, _ in np.ndindex(N_USERS, 6):
        time, sets = START + rng.random() * 1000 * HOUR, rng.choice(N_ITEMS // 3, 2, replace=False)
        rows += [(user, 3 * each + piece, time) for each in sets for piece in range(3)]
    scorer = Scorer(trained_on(Events.of(*zip(*rows, strict=True))).model.scoring)
    for user in (-1, 4):
        found = chances(scorer, user, SHAPE[1], repeats=True, context=np.array([30, 61]))
        assert set(np.argsort(-found)[:4]) == {31, 32, 60, 62} and (found[[30, 61]] < 0).all()
        assert found[31] > 0.3


def test_without_baskets_a_product_page_still_follows_its_item(grocer):
    scorer = Scorer(grocer.model.scoring)
    assert grocer.model.scoring.context.together is None
    for user in (-1, 0):
        found = chances(scorer, user, SHAPE[1], context=np.array([41]))
        assert 45 in np.argsort(-found)[:3]


@pytest.mark.slow
def test_items_that_nobody_has_chosen_do_not_flood_a_news_feed():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(5, N_ITEMS, 5000))
    articles = np.maximum(times - rng.exponential(1.5, len(times)), 0).astype(int)
    scorer = Scorer(trained_on(Events.of(rng.integers(N_USERS, size=len(times)), articles, HOUR * times)).model.scoring)
    for user in (-1, 0, 1):
        best = np.argsort(-chances(scorer, user, N_ITEMS + 300, repeats=True))[:3]
        assert ((best >= N_ITEMS - 8) & (best < N_ITEMS)).all()


def test_views_that_follow_an_export_of_purchases_leave_those_judged_on_their_future():
    bought = replace(shop_events(), type_names=("purchase", "view"))
    viewed = Events.of(np.arange(1500) % N_USERS, np.arange(1500) % 7, START + 1e8 + np.arange(1500), BROWSED, types=1)
    assert hold_out(joined(bought, viewed), ["purchase"], np.ones(N_ITEMS, bool), repeats=True).future


@pytest.mark.slow
def test_undated_carts_still_foretell_purchases():
    rng, rows = np.random.default_rng(0), []
    for user in range(N_USERS):
        carted = rng.choice(N_ITEMS, 8, replace=False)
        rows += [(user, item, BROWSED, 0) for item in carted] + [(user, item, CHOSEN, 1) for item in carted[:5]]
    users, items, effects, types = zip(*rows, strict=True)
    events = Events.of(users, items, None, effects, types=types, type_names=("cart", "purchase"))
    assert set(np.argsort(-chances(Scorer(trained_on(events).model.scoring), 0, SHAPE[1]))[:3]) == set(items[5:8])


@pytest.mark.slow
def test_a_shop_in_which_each_user_buys_one_thing_again_and_again():
    users = np.tile(np.arange(N_USERS), 6)
    scoring = trained_on(Events.of(users, users % 40, START + HOUR * np.arange(len(users)))).model.scoring
    scorer = Scorer(scoring)
    scorer.now += scoring.due.seconds
    assert scoring.repeats and chances(scorer, 47, SHAPE[1], repeats=True).argmax() == 7
