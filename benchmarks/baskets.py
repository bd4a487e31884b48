"""Basket pages: one item of each later basket is hidden, and the others are the context.

Also how many of a known customer's first six are on their home list, there and on a product page.

python -m benchmarks.baskets EVENTS.csv    # user_id, item_id, timestamp; a basket is one user at one time
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.replay import dataset_of, read_events
from multifr.data.arrays import GUEST, indicator
from multifr.data.catalogue import Catalogue
from multifr.data.events import Events
from multifr.recipe import Recipe
from multifr.scoring.model import ScoringModel
from multifr.scoring.query import Query
from multifr.scoring.scored import Scored
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline import RunOptions, train
from multifr.trainer.pipeline.scoring import ndcg, top_k

ROW = 6


def compare(model: ScoringModel, past: Events, later: Events, n_items: int) -> dict[str, float]:
    """NDCG@20. Like the service, the counts follow the later baskets as they happen."""
    rng, scorer, keys = np.random.default_rng(0), Scorer(model), np.arange(n_items, dtype=np.int32)
    pool = scorer.stock(Catalogue(np.ones(n_items, np.bool_), {}), np.ones(n_items, np.bool_))
    numbers = np.unique(np.column_stack([past.users, past.times]), axis=0, return_inverse=True)[1]
    baskets = indicator(numbers, past.items, (numbers.max() + 1, n_items))
    together, figures, other = (baskets.T @ baskets).toarray(), [], np.random.default_rng(1)
    for rows in pd.DataFrame({"time": later.times, "user": later.users}).groupby(["time", "user"]).indices.values():
        basket = later[rows]
        items = rng.permutation(np.unique(basket.items))
        hidden, context, row = items[:1], items[1:], {}
        if len(context):
            scales = (together.diagonal() + 1) ** -0.5
            counts = together[context].sum(axis=0), scales[context] @ together[context] * scales
            for name, scores in zip(("co-purchase count", "the same, as a cosine"), counts, strict=True):
                scores[context] = -1
                row[name] = ndcg(top_k(Scored(keys, scores)), hidden)
            for name, user in (("multifr, for a guest", GUEST), ("multifr", int(basket.users[0]))):
                query = Query(scorer.histories.of(user), repeats=model.repeats, context=context)
                row[name] = ndcg(top_k(scorer.score(query, pool)), hidden)
            if len((history := scorer.histories.of(int(basket.users[0]))).liked):
                bought = np.flatnonzero(together.diagonal())
                pages = {"a basket": context, "a product of it": context[:1], "any product": other.choice(bought, 1)}
                home = top_k(scorer.score(Query(history, repeats=model.repeats), pool))[:ROW]
                for name, shown in pages.items():
                    listed = top_k(scorer.score(Query(history, repeats=model.repeats, context=shown), pool))
                    row[f"of {ROW} with {name} are on the home list"] = np.isin(listed[:ROW], home).sum()
            figures.append(row)
        scorer.observe(basket)
        together[np.ix_(items, items)] += 1
    return {str(name): float(figure) for name, figure in pd.DataFrame(figures).mean().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path)
    events = read_events(parser.parse_args().events)
    is_later = events.times >= np.quantile(events.times, 0.9)
    past, shape = events[~is_later], (events.users.max() + 1, events.items.max() + 1)
    model = train(dataset_of(past, shape), Recipe(), RunOptions(), past).model.scoring
    for name, figure in compare(model, past, events[is_later], shape[1]).items():
        print(f"{figure:.4f}  {name}")


if __name__ == "__main__":
    main()
