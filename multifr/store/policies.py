"""The serving policy, with every revision that it has had."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, insert, select

from multifr.store import versions
from multifr.store.changelog import logged
from multifr.store.database import Database
from multifr.store.schema import policies


@dataclass(frozen=True)
class PolicyRevision:
    """Revision 0 is the default policy, which nobody set."""

    revision: int
    policy: dict[str, Any]
    changed_at: float | None


def current_policy(connection: Connection) -> PolicyRevision:
    return next(iter(policy_history(connection, 1)), PolicyRevision(0, {}, None))


def policy_history(connection: Connection, limit: int | None = None) -> list[PolicyRevision]:
    """Newest first."""
    newest_first = select(policies).order_by(policies.c.revision.desc()).limit(limit)
    return [PolicyRevision(*row) for row in connection.execute(newest_first)]


def pinned_versions(policy: dict[str, Any]) -> set[str]:
    """The versions that the policy's arms serve, whichever one is active."""
    return {arm["model_version"] for arm in policy.get("arms") or () if arm.get("model_version")}


def set_policy(database: Database, policy: dict[str, Any]) -> PolicyRevision:
    with logged(database) as change:
        for version in pinned_versions(policy):
            versions.get_version(change.connection, version)
        revision = PolicyRevision(current_policy(change.connection).revision + 1, policy, change.received_at)
        change.connection.execute(insert(policies), vars(revision))
    return revision
