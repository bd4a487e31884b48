"""The parts of the stored records that serving needs, the items aside, and how they follow the change log."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from multifr.data.groups import Grouping, fold, same_groupings
from multifr.fairness.policy import Policy
from multifr.fairness.split import Split
from multifr.scoring.live import EventChanges
from multifr.store.database import Connection
from multifr.store.entities.ids import keys_of_items
from multifr.store.entities.members import USERS, stored_attributes
from multifr.store.serving.experiments import running_experiment
from multifr.store.serving.policies import current_policy, pinned_versions
from multifr.store.serving.updates import Span
from multifr.store.training.versions import Version, list_versions
from multifr.store.users.guests import Session, sessions_between, sessions_lost
from multifr.store.users.preferences import read_unprofiled


@dataclass(frozen=True)
class Records:
    """As of one position. A part that has not changed stays the same object.

    `consumer_groups` has only the attributes that share the burden: no other user attribute reaches a request.
    `promoted` has the keys of the items that the policy names.
    """

    position: int = 0
    consumer_groups: Mapping[str, Grouping] = field(default_factory=dict)
    policy: Policy = field(default_factory=lambda: Policy.model_validate({}))
    revision: int = 0
    split: Split | None = None
    activations: tuple[Version, ...] = ()
    pinned: tuple[Version, ...] = ()
    promoted: Mapping[str, int] = field(default_factory=dict)
    unprofiled: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Update:
    """`events` leaves out imports, which can be too large for a write to wait on."""

    records: Records
    span: Span
    erased_users: list[int]
    events: EventChanges | None
    has_import: bool
    sessions: list[Session]
    lost_sessions: list[tuple[str, int]]
    erased_ids: list[tuple[int, float]]
    outdated_details: Collection[str] = ()


def read_update(
    connection: Connection, span: Span, before: Records, *, with_events: bool, sessions_since: float = 0
) -> Update | None:
    if span.upto <= span.after:
        return None
    erased = span.erased_users(connection)
    stored = current_policy(connection)
    policy, split = before.policy, before.split
    if stored.revision != before.revision:
        running = running_experiment(connection)
        policy, split = Policy.model_validate(stored.policy), running.split if running else None
    kept, pinned = list_versions(connection), pinned_versions(stored.policy)
    promoted = before.promoted
    if policy is not before.policy or span.has_items:
        promoted = keys_of_items(connection, policy.item_ids)
    records = Records(
        position=span.upto,
        consumer_groups=_consumer_groups(connection, span, before.consumer_groups, policy, erased),
        policy=policy,
        revision=stored.revision,
        split=split,
        activations=tuple(sorted((v for v in kept if v.activated), key=lambda v: -(v.activated or 0))),
        pinned=tuple(version for version in kept if version.version in pinned),
        promoted=promoted,
        unprofiled=read_unprofiled(connection, span.after, before.unprofiled)
        if span.has_members
        else before.unprofiled,
    )
    events = span.events(connection, imported=False) if with_events else None
    # An undo may have taken any session from its user.
    after = 0 if span.has_undo else span.after
    sessions = sessions_between(connection, after, span.upto, sessions_since) if span.has_sessions else []
    lost = sessions_lost(connection) if erased else []
    return Update(
        records, span, erased, events, with_events and span.has_import, sessions, lost, span.erased_ids(connection)
    )


def _consumer_groups(
    connection: Connection, span: Span, before: Mapping[str, Grouping], policy: Policy, erased: list[int]
) -> Mapping[str, Grouping]:
    policies = [policy, *(policy.for_arm(arm.name) for arm in policy.arms)]
    wanted = {each.burden_sharing for each in policies if each.burden_sharing}
    keys = np.array([*erased, *span.keys(connection, USERS).tolist()] if wanted & set(before) else [], np.int32)
    if wanted == set(before) and not len(keys):
        return before
    spellings = stored_attributes(connection, USERS)
    groups = {
        name: span.grouping(connection, USERS, spellings.get(fold(name), name), before.get(name), keys)
        for name in wanted
    }
    return before if same_groupings(groups, before) else groups
