"""The sequence model's part in a job: whether it is trained, and with how much work."""

import numpy as np

from multifr.models.runtime import TorchRuntime
from multifr.models.sequence import training
from multifr.models.sequence.plan import CORE_SECOND, FULL_WORK, SequencePlan
from multifr.models.sequence.stream import Sequences
from multifr.recipe import Recipe
from multifr.scoring.signals import NextItem
from multifr.scoring.signals.base import Past

# What it may take of a CPU core unasked, in step with the rest of the job, and when the recipe asks for it.
_SECONDS_PER_ITEM, _SECONDS_PER_EVENT = 400e-6, 5e-6
_FORCED_SECONDS, _FORCED_SECONDS_PER_EVENT = 60.0, 250e-6
# With fewer, the other signals have all there is to learn, and the blend could not tell if this one did harm.
_FEWEST_EVENTS = 20_000


class SequenceModel:
    """`status` says, for the model card, what was done or why not."""

    def __init__(self, recipe: Recipe, runtime: TorchRuntime) -> None:
        self._wanted, self._runtime = recipe.sequence, runtime
        self._forced = recipe.sequence == "always"
        self._redundant = recipe.backbone == "softmax" and runtime.device.type == "cpu" and not self._forced
        self._fit: training.SequenceFit | None = None
        self.status = "turned off"

    def fit(self, past: Past) -> list[NextItem]:
        """The signal, or nothing."""
        if self._wanted == "never":
            return []
        if self._redundant:
            self.status = "not trained: on a CPU it adds nothing to the softmax backbone"
            return []
        sequences = _sequences(past)
        events = int(sequences.counts.sum())
        plan = SequencePlan.choose(sequences, self.work(events, past.n_items))
        if plan is None:
            self.status = "not trained: no user has events at two different times"
        elif events < _FEWEST_EVENTS and not self._forced:
            self.status = "not trained: too few events"
        elif not (plan.sufficient or self._forced):
            self.status = "not trained: too much work for a CPU"
        else:
            self._fit = fit = training.fit(sequences, plan, self._runtime)
            self.status = (
                f"trained for {fit.steps:,} steps, {plan.shape.width} wide, on {plan.shape.window} items a user"
            )
            return [NextItem.of(fit.model, sequences.counts, not plan.hide_seen, self._forced)]
        return []

    def refit(self, past: Past, kept: set[str]) -> list[NextItem]:
        if self._fit is None or NextItem.kind not in kept:
            return []
        sequences = _sequences(past)
        model = training.refit(self._fit, sequences, self._runtime)
        return [NextItem.of(model, sequences.counts, not self._fit.plan.hide_seen, self._forced)]

    def work(self, events: int, items: int) -> float:
        if self._runtime.device.type != "cpu":
            return FULL_WORK
        if self._forced:
            return min(CORE_SECOND * (_FORCED_SECONDS + _FORCED_SECONDS_PER_EVENT * events), FULL_WORK)
        return CORE_SECOND * (_SECONDS_PER_ITEM * items + _SECONDS_PER_EVENT * events)


def _sequences(past: Past) -> Sequences:
    timelines = past.timelines
    positive = timelines.effects > 0
    offsets = np.append(0, positive.cumsum())[timelines.offsets]
    return Sequences(offsets, timelines.items[positive], past.n_items, timelines.times[positive], past.ranks)
