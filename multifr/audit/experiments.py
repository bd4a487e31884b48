"""What an experiment compares, in words, and which users count in which of its arms."""

from collections.abc import Mapping

import numpy as np

from multifr.audit.replies import ExperimentArm, ExperimentEntry, Experiments
from multifr.audit.view import moment
from multifr.data.arrays import GUEST, Ints
from multifr.data.timelines import SHUFFLE
from multifr.fairness.changes import describe_changes
from multifr.fairness.policy import Policy
from multifr.fairness.split import shares_of
from multifr.store.database import Connection
from multifr.store.log.sums import LISTS, Tally
from multifr.store.serving.experiments import Experiment, list_experiments
from multifr.store.serving.policies import policy_history


def all_experiments(records: Connection, limit: int, before: int | None) -> Experiments:
    return Experiments(experiments=[describe(records, each) for each in list_experiments(records, limit, before)])


def describe(records: Connection, experiment: Experiment) -> ExperimentEntry:
    stored = [each.policy for each in policy_history(records, 2, before=experiment.first_revision + 1)]
    policy, earlier = (Policy.model_validate(each) for each in [*stored, {}][:2])
    summary = f"Experiment {experiment.id} started on {_day_and_time(experiment.started_at)}"
    summary += (
        " and is running." if experiment.ended_at is None else f" and ended on {_day_and_time(experiment.ended_at)}."
    )
    if earlier.arms:
        summary += (
            f" It started afresh when the split changed: what happened before is in experiment {experiment.id - 1}."
        )
    return ExperimentEntry(
        experiment_id=experiment.id,
        status="running" if experiment.ended_at is None else "ended",
        started_at=moment(experiment.started_at),
        ended_at=None if experiment.ended_at is None else moment(experiment.ended_at),
        follows=experiment.id - 1 if earlier.arms else None,
        changes=describe_changes(earlier, policy),
        arms=[
            ExperimentArm(arm=name, share=round(share, 9), settings=_settings(policy, name))
            for name, share in shares_of(policy).items()
        ],
        summary=summary,
    )


def _day_and_time(seconds: float) -> str:
    return f"{moment(seconds):%Y-%m-%d at %H:%M} UTC"


def _settings(policy: Policy, name: str) -> list[str]:
    pinned = [f"version: {arm.model_version}" for arm in policy.arms if arm.name == name and arm.model_version]
    changes = describe_changes(policy.for_arm(None), policy.for_arm(name))
    return pinned + [" instead of ".join(line.removesuffix(" (new)").rsplit(", was ", 1)) for line in changes]


def members_by_arm(visitors: Mapping[str, Tally]) -> dict[str, Ints]:
    """Each arm's users, in order, from the summed tallies of its lists' visitors.

    A guest who logs in may change arms. They count in the arm of one of their lists, picked by their key. Going by
    most lists would put the keenest shoppers, who have many sessions, in the largest arm.
    """
    tallies = [tally.only(tally.keys != GUEST) for tally in visitors.values()]
    if not tallies:
        return {}
    keys = np.unique(np.concatenate([tally.keys for tally in tallies]))
    lists = np.cumsum(
        [np.bincount(keys.searchsorted(each.keys), each.values[:, LISTS], len(keys)) for each in tallies], 0
    )
    picked = (keys.astype(np.uint64) * SHUFFLE >> np.uint64(32)) / 2**32 * lists[-1]
    chosen = (lists > picked).argmax(axis=0)
    return {arm: keys[chosen == number] for number, arm in enumerate(visitors)}
