"""Retraining on a schedule."""

from datetime import UTC, datetime

from cronsim import CronSim

from multifr.store.store import Store
from multifr.store.training import jobs, versions


def queue_if_due(store: Store, schedule: str, now: datetime) -> None:
    """Queues one job for the latest scheduled time, with the active version's recipe.

    A time that passed while no worker ran is made up for once. Nothing is queued before the first version.
    """
    due = next(CronSim(schedule, now.astimezone(UTC), reverse=True), None)
    if due is None:
        return
    with store.records.read() as connection:
        active = next(iter(versions.activations(connection)), None)
        if active is None or jobs.count_open(connection):
            return
        if max(active.created_at, jobs.last_scheduled(connection) or 0) >= due.timestamp():
            return
        recipe = versions.get_card(connection, active.version)["recipe"]
    jobs.enqueue(store.records, recipe | {"activate": True}, scheduled_for=due.timestamp())
