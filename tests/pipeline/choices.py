"""Moments whose choices follow a planted score of four features, and the blend that is fitted to them."""

from types import SimpleNamespace

import numpy as np

from multifr.trainer.pipeline.blending import fit_blend
from multifr.trainer.pipeline.replay import Example

N_USERS, MOMENTS, CHOSEN, CANDIDATES = 400, 3, 3, 60
TRAITS = 1.0, 0.0, 2.0, 0.1, 5.0
SIGNALS = {kind: SimpleNamespace(prior=[1.0, 0.0], standing=(), rules={}) for kind in ("factors", "popularity")}


def linear(features):
    return 1.5 * features[0] - features[1] + 0.5 * features[2]


def interacting(features):
    """Each signal also helps by itself, or the blend would drop it before the network is tried."""
    return features[0] + features[2] + 1.5 * features[1] * features[2]


def blended(score, runtime, users=range(N_USERS)):
    examples, mass = [], np.ones(CANDIDATES, np.float32)
    for user in users:
        rng = np.random.default_rng(user)
        for moment, features in enumerate(rng.standard_normal((MOMENTS, 4, CANDIDATES), np.float32)):
            relevant = np.argsort(np.argsort(-score(features) - rng.gumbel(size=CANDIDATES))) < CHOSEN
            spare = moment == MOMENTS - 1
            examples.append(Example(user, TRAITS, features, mass, relevant, mass == 0, (CHOSEN, CHOSEN), True, spare))
    return fit_blend(examples, SIGNALS, False, False, runtime)


def agreement(blend, score):
    """The correlation of the blend's scores with the planted ones, on new candidates of the better half."""
    features = np.random.default_rng(N_USERS).standard_normal((4, 2000), np.float32)
    features = features.compress(score(features) > 0, axis=1)
    return np.corrcoef(blend.score(TRAITS, features)[0], score(features))[0, 1]
