"""Serving models on `implicit`'s factors, so that these tests do not depend on our training."""

from dataclasses import replace

import numpy as np
from multifr.ranking.building import build_model
from multifr.ranking.calibration import calibrate

from benchmarks.als_peer import fit_peer
from benchmarks.policy import Trial
from benchmarks.public_data import split
from multifr.data.catalogue import Catalogue
from multifr.data.groups import Grouping
from multifr.fairness.ledger import Ledger
from multifr.fairness.policy import Policy
from multifr.ranking.ranker import Ranker


def fitted(everything, regularisation, absent=()):
    def factors(liked):
        peer = fit_peer(liked, regularisation, 3, threads=1)
        return peer.user_factors, peer.item_factors

    liked = split(everything.liked, 0)[0]
    liked.data *= ~np.isin(liked.tocoo().row, absent)
    liked.eliminate_zeros()
    part, held_out = split(liked, 1)
    calibration = calibrate(*factors(part), replace(everything, liked=part, seen=part), held_out)
    data = replace(everything, liked=liked, seen=liked)
    return Trial(build_model(*factors(liked), data, calibration), data, everything.liked - liked)


def ranker_of(trial, catalogue=None, ledger=None, **policy):
    return Ranker(trial.model, catalogue or trial.catalogue, Policy(**policy), ledger or Ledger(), seed=0)


def traffic(trial, lists, seed=0):
    return [trial.request(user) for user in np.random.default_rng(seed).choice(trial.users, lists).tolist()]


def with_copies(catalogue, copied):
    """The catalogue with new items, each in the groups of one of `copied`."""
    rows = np.append(np.arange(len(catalogue.available)), copied).astype(int)
    groups = {name: Grouping(each.labels, each.membership[rows]) for name, each in catalogue.groups.items()}
    return Catalogue(np.append(catalogue.available, np.ones(len(copied), bool)), groups)
