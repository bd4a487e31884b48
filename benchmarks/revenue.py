"""How often an A/B test gives a false verdict under daily looks and ramps, on synthetic heavy-tailed spending.

python -m benchmarks.revenue
"""

import argparse
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from multifr.data.arrays import Floats
from multifr.measurement.sequential import Moments, difference, gap
from multifr.measurement.statistics import LEVEL

DAYS = 60
# An arm's share for each third of the days, and how keen shoppers are then: the first falls in a sale.
RAMP = ((0.1, 0.15), (0.25, 0.05), (0.5, 0.05))
Spend = Callable[[np.random.Generator, int], Floats]
ORDERS: dict[str, Spend] = {
    "log-normal, σ = 1": lambda rng, n: rng.lognormal(3, 1, n),
    "log-normal, σ = 2": lambda rng, n: rng.lognormal(3, 2, n),
    "Pareto, no finite variance": lambda rng, n: 10 * (1 + rng.pareto(1.5, n)),
}


class Trial(NamedTuple):
    """A twentieth of the new users order on their first day, and a tenth of those who have ordered do on any other."""

    order: Spend
    users_a_day: int = 300
    share: float = 0.5
    lift: float = 0.0

    def looks(self, rng: np.random.Generator) -> Iterator[list[Moments]]:
        arms = (self._days(rng, self.share, 1 + self.lift), self._days(rng, 1 - self.share, 1))
        return map(list, zip(*arms, strict=True))

    def _days(self, rng: np.random.Generator, share: float, factor: float) -> Iterator[Moments]:
        buyers, daily = np.zeros(0), round(self.users_a_day * share)
        for users in range(daily, daily * DAYS + 1, daily):
            back = np.flatnonzero(rng.random(len(buyers)) < 0.1)
            buyers[back] += factor * self.order(rng, len(back))
            buyers = np.append(buyers, factor * self.order(rng, rng.binomial(daily, 0.05)))
            mean = buyers.sum() / users
            yield Moments(users, mean, (buyers @ buyers - users * mean**2) / (users - 1))


def ever_decided(trial: Trial, rng: np.random.Generator) -> tuple[bool, bool]:
    """Whether any look finds a difference: by our test, and by a z test that is meant for a single look."""
    ours = usual = False
    for arm, main in trial.looks(rng):
        ours |= difference(arm, main).verdict in ("higher", "lower")
        usual |= abs(arm.mean - main.mean) > 1.96 * np.sqrt(arm.variance / arm.users + main.variance / main.users)
    return ours, usual


def misled_by_ramp(order: Spend, rng: np.random.Generator, users_a_day: int = 300) -> list[bool]:
    """Whether any look finds a difference in revenue, and in NDCG: afresh at each share, then with all days pooled.

    The arms are alike. A twentieth of the earlier users come back on each day.
    """
    n_users, days = users_a_day * DAYS, DAYS // len(RAMP)
    places, found = rng.random(n_users), np.zeros((2, 2), np.bool_)
    in_arm = np.zeros((2, n_users), np.bool_)
    visits, spent, scores = sums = np.zeros((3, 2, n_users))
    for day in range(DAYS):
        share, keenness = RAMP[day // days]
        known = day * users_a_day
        if day % days == 0:
            sums[:, 0] = 0
            # Starting afresh goes by today's split. Pooling leaves each user where their first list found them.
            in_arm[0], in_arm[1, known:] = places < share, places[known:] < share
        came = np.r_[np.flatnonzero(rng.random(known) < 0.05), known : known + users_a_day]
        visits[:, came] += 1
        spent[:, came] += order(rng, len(came)) * (rng.random(len(came)) < keenness)
        scores[:, came] += rng.random(len(came)) * (rng.random(len(came)) < 2 * keenness)
        for way, arm in enumerate(in_arm):
            groups = [np.flatnonzero((visits[way] > 0) & side) for side in (arm, ~arm)]
            verdict = difference(*(Moments.of(spent[way, users]) for users in groups)).verdict
            quality = gap([Moments.of(scores[way, users] / visits[way, users]) for users in groups])
            found[way] |= [verdict in ("higher", "lower"), quality.p_value <= LEVEL]
    return list(found.ravel())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--simulations", type=int, default=500)
    simulations, rng = parser.parse_args().simulations, np.random.default_rng(0)
    trials = {
        f"{name}, {share:.0%}": Trial(order, share=share) for name, order in ORDERS.items() for share in (0.5, 0.1)
    }
    for users, lift in ((300, 0.5), (3000, 0.15)):
        trials[f"log-normal, σ = 1, {users} a day, {lift:+.0%}"] = Trial(ORDERS["log-normal, σ = 1"], users, lift=lift)
    print(f"A difference is found in {DAYS} daily looks: by our test, by a z test. {simulations} simulations a row.")
    for name, trial in trials.items():
        rates = np.mean([ever_decided(trial, rng) for _ in range(simulations)], axis=0)
        print(*(f"{rate:6.1%}" for rate in rates), name, flush=True)
    print(
        "Alike arms, raised from 10% to 25% and 50%. Revenue and NDCG, starting afresh; the same with all days pooled."
    )
    for name, order in ORDERS.items():
        rates = np.mean([misled_by_ramp(order, rng) for _ in range(simulations)], axis=0)
        print(*(f"{rate:6.1%}" for rate in rates), name, flush=True)


if __name__ == "__main__":
    main()
