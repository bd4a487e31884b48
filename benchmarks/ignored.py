"""What a row holds after its user has ignored it twenty times. It trains on nine tenths of a file of dated events.

python -m benchmarks.ignored EVENTS.csv    # user_id, item_id, timestamp
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.replay import dataset_of, read_events
from multifr.data.catalogue import Catalogue
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.policy import Policy
from multifr.ranking.ranker import Ranker
from multifr.recipe import Recipe
from multifr.scoring.fatigue import DAY
from multifr.scoring.scorer import Scorer
from multifr.scoring.seen import SeenByVisitor
from multifr.trainer.pipeline import RunOptions, train

USERS, K, IGNORED, NOW = 300, 8, 20, 1.8e9
QUICK = Recipe.model_validate({"wrmf": {"factors": 32}, "multi_fr": {"enabled": False}, "sequence": "never"})


def rows_of(model, users, fair):
    """The first row, that after the ignored ones, and that of the next day."""
    scorer, memory, rows = Scorer(model.scoring), SeenByVisitor(), []
    ranker = Ranker(scorer, model.fairness, Catalogue(np.ones(model.n_items, bool), {}), Policy(), seed=0)
    for now in [NOW] * (IGNORED + 1) + [NOW + DAY]:
        queries = [
            ListQuery(scorer.histories.of(user), K, ranker.repeats, seen=memory.of(user, now), user=user, fair=fair)
            for user in users.tolist()
        ]
        rows.append(padded(ranker.rank(queries), K))
        memory.add(users.repeat(K), rows[-1].ravel(), np.full(rows[-1].size, now))
    return rows[0], *rows[-2:]


def measure(model, future):
    """For users who have both a past and a future."""
    scoring, histories = model.scoring, Scorer(model.scoring).histories
    users = np.intersect1d(future.users, np.flatnonzero(scoring.history_lengths))
    users, figures = np.random.default_rng(0).permutation(users)[:USERS], {}
    later = [np.unique(future.items[future.users == user]) for user in users]
    staples = [scoring.due.staples(histories.of(user)) for user in users.tolist()]

    def among(rows, others):
        return np.array([np.isin(row, other) for row, other in zip(rows, others, strict=True)])

    for policy in ("top_k", "fair"):
        first, last, next_day = rows_of(model, users, policy == "fair")
        stayed, staple = among(first, last), among(first, staples)
        figures[policy] = {
            "outlasts": stayed.mean(),
            "rows with over half left": (stayed.mean(axis=1) > 0.5).mean(),
            "staples that stay": stayed[staple].mean() if staple.any() else np.nan,
            "staples there the next day": among(first, next_day)[staple].mean() if staple.any() else np.nan,
            "chosen later: first row": among(first, later).mean(),
            "chosen later: replacements": among(last, later)[~among(last, first)].mean(),
            "chosen later: any item": np.mean([len(each) for each in later]) / model.n_items,
        }
    return pd.DataFrame(figures).round(4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    events = read_events(parser.parse_args().events)
    past, shape = events[: len(events) * 9 // 10], (events.users.max() + 1, events.items.max() + 1)
    print(measure(train(dataset_of(past, shape), QUICK, RunOptions(), past).model, events[len(past) :]))


if __name__ == "__main__":
    main()
