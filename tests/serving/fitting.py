"""Rankers and traffic for a trained trial."""

import numpy as np

from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.fairness.policy import Policy


def ranker_of(trial, catalogue=None, **policy):
    return trial.ranker(Policy(**policy), catalogue)


def traffic(trial, lists, seed=0):
    return [trial.query(user) for user in np.random.default_rng(seed).choice(trial.users, lists).tolist()]


def with_copies(catalogue, copied):
    """The catalogue with new items, each in the groups of one of `copied`."""
    rows = np.append(np.arange(len(catalogue.available)), copied).astype(int)
    groups = {name: Grouping(each.labels, each.membership[rows]) for name, each in catalogue.groups.items()}
    return Catalogue(np.append(catalogue.available, np.ones(len(copied), bool)), groups)
