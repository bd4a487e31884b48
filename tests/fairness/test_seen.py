"""Synthetic shoppers, screens and crawlers, on replicas that share news as the service's do, by a simulated clock."""

import heapq
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from multifr.fairness.attention import SILENCE_SECONDS
from multifr.fairness.ledger import NEWCOMERS, Ledger
from multifr.fairness.lists import padded
from multifr.fairness.policy import Policy
from multifr.measurement import metrics
from multifr.service.live.impressions import Impressions
from tests.fairness.market import INDEPENDENT, N_ITEMS, N_USERS, share, with_new_items

FLOOR = {"attribute": "seller", "group": "independent", "min_share": 0.45}
GRID = np.array([1.0] * 8 + [0.0] * 4)
CAROUSEL = np.array([1.0] * 4 + [0.05] * 16)


class Site:
    """`lists_a_second` are served, by the replicas in turn, and reports reach any one after a random `delay`."""

    def __init__(self, market, replicas=1, lists_a_second=100, delay=0.5, **sampler):
        self.now, self.rng, self.policy = 0.0, np.random.default_rng(0), Policy()
        self.samplers = [market.sampler(**sampler) for _ in range(replicas)]
        self.replicas = [self._replica(each) for each in self.samplers]
        self._pace, self._delay = 1 / lists_a_second, delay
        self._under_way, self._lists, self._synced = [], 0, 0.0

    def _replica(self, sampler):
        return Impressions(set(), lambda _arm, *change: sampler.rebook(*change), lambda: self.now)

    def visit(self, query, attention=(), lost=0.0):
        """Returns the list, and its tiles that were seen. A report comes in two parts that overlap."""
        self._lists += 1
        number, request_id = self._lists % len(self.replicas), str(self._lists)
        query.attention = self.replicas[number].in_force(query.placement, self.policy)
        (ranked,) = self.samplers[number].draw([query])
        self.replicas[number].remember(request_id, "", query, ranked)
        seen = ranked.items[: len(attention)][self.rng.random(len(attention)) < attention].tolist()
        if seen and self.rng.random() >= lost:
            for part in (seen[:5], seen[3:]):
                heapq.heappush(self._under_way, (self.now + self.rng.exponential(self._delay), request_id, part))
        self.wait(self._pace)
        return ranked, seen

    def wait(self, seconds):
        self.now += seconds
        while self._under_way and self._under_way[0][0] <= self.now:
            self.replicas[self.rng.integers(len(self.replicas))].report(*heapq.heappop(self._under_way)[1:])
        if self.now >= self._synced + 0.5:
            self._synced = self.now
            for sender in self.replicas:
                sender.settle(10**6)
                if news := sender.take_delta():
                    for other in set(self.replicas) - {sender}:
                        other.merge(news)

    def rest(self):
        for _ in range(5):
            self.wait(60)


def share_seen(visits):
    return INDEPENDENT[np.concatenate([seen for _, seen in visits]).astype(int)].mean()


def newcomers(market, count):
    """Nothing is known of them, so the same items suit them all, and none very well."""
    query = market.request(0, k=12, newcomer=True, history_length=0)
    query.scored.chances[:] = market.chances.mean(axis=0) ** 0.3 / 10
    return [replace(query, user=-2 - number) for number in range(count)]


@pytest.mark.parametrize("crawlers", [1, 3])
def test_crawlers_settle_nothing_and_get_the_floor_too(market, crawlers):
    people, strangers = market.traffic(1000), newcomers(market, 1000 * crawlers)
    mixed = [query for n, person in enumerate(people) for query in (person, *strangers[n::1000])]
    for query in mixed:
        query.seed = abs(query.user)
    lists, alone = (market.sampler(targets=[FLOOR]).draw(queries) for queries in (mixed, people))
    assert (padded(lists[:: crawlers + 1], 20) == padded(alone, 20)).all()
    for own in (alone, [ranked for query, ranked in zip(mixed, lists, strict=True) if query.newcomer]):
        assert share(own[300:], INDEPENDENT) == pytest.approx(0.45, abs=0.01)


def test_a_shop_of_first_time_visitors_spreads_exposure_and_tries_new_items(market):
    sampler, queries = market.sampler(), newcomers(market, 1500)
    fair, plain = sampler.draw(queries), sampler.draw([replace(queries[0], fair=False)])
    assert len(np.unique(padded(fair, 12))) > 2 * len(plain[0].items)
    assert sampler.prices.ledgers[NEWCOMERS].lists == 1500 and not sampler.prices.ledgers[0].lists
    tried = market.sampler(with_new_items(8)).draw(market.traffic(200, new_items=8, newcomer=True))
    assert {ranked.trial for ranked in tried} == {-1, *range(N_ITEMS, N_ITEMS + 8)}


@pytest.mark.parametrize(
    ("attention", "replicas", "lost", "lists_a_second", "delay"),
    [(GRID, 1, 0, 100, 0.5), (GRID, 2, 0.2, 100, 0.5), (CAROUSEL, 2, 0.2, 2, 20), (GRID, 1, 0.2, 400, 3)],
    ids=["grid", "two replicas and lost reports", "slow carousel", "reports a thousand lists late"],
)
def test_a_floor_holds_on_the_tiles_that_were_seen(market, attention, replicas, lost, lists_a_second, delay):
    site = Site(market, replicas, lists_a_second, delay, targets=[FLOOR])
    visits = [site.visit(query, attention, lost) for query in market.traffic(3000, k=len(attention))]
    for start in (1000, 2000):
        assert share_seen(visits[start : start + 1000]) == pytest.approx(0.45, abs=0.015)
    site.rest()
    for replica in site.replicas:
        learnt = replica.attention[""]
        assert learnt.curve()[: learnt.depth] == pytest.approx(attention, abs=0.02)
        assert learnt.reported_share() == pytest.approx(1 - lost, abs=0.08)


def test_lists_that_nobody_reports_cannot_make_up_for_the_others(market):
    """The unreported ones go to the users who like the group best, so expected exposure alone would miss the floor."""
    liking = (market.chances @ INDEPENDENT / market.chances.sum(axis=1)).argsort().argsort()
    site, reported = Site(market, targets=[FLOOR]), []
    for query in market.traffic(4000, k=12):
        if liking[query.user] < N_USERS / 2:
            reported.append(site.visit(query, GRID))
        else:
            site.visit(query)
    assert share_seen(reported[700:]) == pytest.approx(0.45, abs=0.01)


def test_a_floor_that_holds_anyway_is_not_wound_up_by_lists_that_go_unreported(market):
    site, crawled = Site(market, lists_a_second=800, delay=0.01, targets=[FLOOR | {"min_share": 0.05}]), []
    for person, crawler in zip(market.traffic(1800), market.traffic(1800, 1, newcomer=True), strict=True):
        site.visit(person, GRID)
        crawled.append(site.visit(crawler)[0])
    assert share(crawled[1300:], INDEPENDENT) == pytest.approx(share(crawled[:400], INDEPENDENT), abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_the_ledger_and_every_replica_count_each_seen_tile_once(market, seed):
    site, heard, expected = Site(market, 3, delay=2), [Counter() for _ in range(3)], Counter()
    site.policy, site.rng, exposure = Policy(measure="seen"), np.random.default_rng(seed), np.zeros(N_ITEMS)
    for replica, counts in zip(site.replicas, heard, strict=True):
        replica.listeners.append(lambda *columns, counts=counts: counts.update(zip(*columns, strict=True)))
    for query in market.traffic(300, seed, k=12):
        served_at = site.now
        ranked, seen = site.visit(query, site.rng.random(12) * (query.user % 3 > 0))
        site.replicas[0].report("1", [N_ITEMS + 1])
        expected.update((query.user, item, served_at) for item in seen)
        exposure[seen] += ranked.weight
    site.rest()
    assert heard == [expected] * 3
    other = Ledger()
    for sampler in site.samplers:
        other.merge(sampler.prices.ledgers[0].take_delta())
    assert other.counts[:N_ITEMS] / other.unit == pytest.approx(exposure, rel=0.02, abs=0.1)


def test_trials_and_the_budget_follow_a_carousel(market):
    site = Site(market, catalogue=with_new_items(300))
    queries = market.traffic(2000, new_items=300)
    lists = [site.visit(query, CAROUSEL)[0] for query in queries][500:]
    ranks = [ranked.items.tolist().index(ranked.trial) + 1 for ranked in lists if ranked.trial >= 0]
    assert set(ranks) == {4} and len(ranks) < 0.025 * 4 * len(lists)
    plain = site.samplers[0].draw([replace(query, fair=False) for query in queries[500:]])
    kept = np.mean([a.scores @ CAROUSEL / (b.scores @ CAROUSEL) for a, b in zip(lists, plain, strict=True)])
    assert 0.945 < kept < 0.97


def test_a_placement_counts_tiles_from_its_first_report_until_reports_stop(market):
    site, queries = Site(market, 2, lists_a_second=20, delay=0.01), market.traffic(600, k=12, placement="home")

    def measures(placement="home", **policy):
        return {replica.in_force(placement, Policy(**policy)) is not None for replica in site.replicas}

    def alerts(**policy):
        return [replica.stopped(Policy(**policy)) for replica in site.replicas]

    assert measures() == {False} and measures(measure="seen") == {True}
    for query in queries[:100]:
        site.visit(query, GRID)
    assert measures() == {True} and measures("footer") == {False}
    assert measures(measure="seen", placements={"home": {"measure": "served"}}) == {False}
    for query in newcomers(market, 600):
        site.visit(replace(query, placement="home"))
    assert measures() == {True} and alerts() == [{"home": False}] * 2
    for query in queries[: int(20 * SILENCE_SECONDS)]:
        site.visit(query)
    assert measures() == {False} and alerts() == [{"home": True}] * 2
    assert alerts(measure="served") == [{"home": False}] * 2
    restarted = Site(market).replicas[0]
    restarted.restore(site.replicas[0].to_bytes())
    assert restarted.stopped(Policy()) == {"home": True}
    site.visit(queries[0], GRID)
    site.rest()
    assert measures() == {True} and site.replicas[0].attention["home"].reported_share() > 0.8


def test_a_footer_that_few_reach_is_worth_little_and_has_not_stopped(market):
    site = Site(market, lists_a_second=1)
    for number, query in enumerate(market.traffic(1500, k=4)):
        site.visit(query, np.ones(4) * (number < 600 and number % 30 == 0))
    site.rest()
    assert site.replicas[0].in_force("", site.policy).reported_shares()[0] == pytest.approx(1 / 30, abs=0.005)
    assert site.samplers[0].prices.ledgers[0].total == pytest.approx(20 * 4, rel=0.1)


def test_old_lists_give_way_and_are_settled_first(market, monkeypatch):
    monkeypatch.setattr("multifr.service.live.impressions._MOST_BYTES", 10_000)
    site = Site(market, lists_a_second=10**6)
    site.policy = Policy(measure="seen")
    lists = [site.visit(query)[0] for query in market.traffic(200)]
    ledger = site.samplers[0].prices.ledgers[0]
    assert ledger.total < 20 * metrics.exposure_weights(20).sum()
    site.replicas[0].report("1", lists[0].items.tolist())
    assert not site.replicas[0].attention
