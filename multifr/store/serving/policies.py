"""The serving policy, with every revision that it has had."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, insert, select

from multifr.errors import Conflict
from multifr.fairness.policy import Policy
from multifr.store.changelog import logged
from multifr.store.database import Database
from multifr.store.items.catalogue import settle_catalogue
from multifr.store.schema import policies
from multifr.store.serving import experiments
from multifr.store.training import versions

_CURRENT = select(policies).order_by(policies.c.revision.desc()).limit(1)


@dataclass(frozen=True)
class PolicyRevision:
    """Revision 0 is the default policy, which nobody set."""

    revision: int
    policy: dict[str, Any]
    changed_at: float | None
    key_id: str | None = None
    key_name: str | None = None
    reason: str | None = None


class PolicyChanged(Conflict):
    """The policy is no longer the one that a change was made to."""


def current_policy(connection: Connection) -> PolicyRevision:
    row = connection.execute(_CURRENT).first()
    return PolicyRevision(*row) if row else PolicyRevision(0, {}, None)


def policy_history(connection: Connection, limit: int | None = None, before: int | None = None) -> list[PolicyRevision]:
    """Newest first."""
    newest_first = select(policies).order_by(policies.c.revision.desc()).limit(limit)
    if before is not None:
        newest_first = newest_first.where(policies.c.revision < before)
    return [PolicyRevision(*row) for row in connection.execute(newest_first)]


def revisions_between(connection: Connection, start: float, end: float) -> list[PolicyRevision]:
    """Those that were in force at some time from `start` until `end`, oldest first."""
    first = connection.scalar(select(func.max(policies.c.revision)).where(policies.c.changed_at <= start)) or 0
    query = select(policies).where(policies.c.revision >= first, policies.c.changed_at < end)
    stored = [PolicyRevision(*row) for row in connection.execute(query.order_by(policies.c.revision))]
    return stored if first and stored else [PolicyRevision(0, {}, None), *stored]


def pinned_versions(policy: dict[str, Any]) -> set[str]:
    """The versions that the policy's arms serve, whichever one is active."""
    return {arm["model_version"] for arm in policy.get("arms") or () if arm.get("model_version")}


def set_policy(
    database: Database,
    policy: dict[str, Any],
    *,
    replacing: int | None = None,
    key_id: str | None = None,
    key_name: str | None = None,
    reason: str | None = None,
) -> PolicyRevision:
    """With `replacing`, only while that revision is still in force."""
    with logged(database) as change:
        current = current_policy(change.connection)
        if replacing not in (None, current.revision):
            raise PolicyChanged(
                f"The policy is at revision {current.revision} now. Read it again, and repeat your change."
            )
        for version in pinned_versions(policy) - pinned_versions(current.policy):
            versions.get_version(change.connection, version)
        revision = PolicyRevision(current.revision + 1, policy, change.received_at, key_id, key_name, reason)
        change.connection.execute(insert(policies), vars(revision))
        before, after = (Policy.model_validate(each.policy) for each in (current, revision))
        experiments.follow_policy(change, before, after, revision.revision)
        if after.catalogue_only != before.catalogue_only:
            settle_catalogue(change)
    return revision
