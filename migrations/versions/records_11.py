"""Experiments, found in the policy's history. Each keeps the users that its arms had."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "records_11"
down_revision = "records_10"

_PLACES = 2**48


def upgrade() -> None:
    experiments = op.create_table(
        "experiments",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("first_revision", sa.Integer(), nullable=False),
        sa.Column("end_revision", sa.Integer()),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double()),
        sa.Column("salt", sa.JSON(), nullable=False),
        sa.Column("ranges", sa.JSON(), nullable=False),
        sa.Column("result", sa.JSON()),
    )
    policies = sa.table("policies", sa.column("revision"), sa.column("policy", sa.JSON), sa.column("changed_at"))
    rows: list[dict[str, Any]] = []
    running: list[Any] = []
    for number, policy, changed_at in op.get_bind().execute(sa.select(policies).order_by("revision")).all():
        arms = policy.get("arms") or []
        # The order counts, since it used to decide who is in which arm.
        design = arms and [arms, {field: policy.get(field) for arm in arms for field in arm}]
        if design == running:
            continue
        if running:
            rows[-1] |= {"end_revision": number, "ended_at": changed_at}
        if running := design:
            times = {"first_revision": number, "end_revision": None, "started_at": changed_at, "ended_at": None}
            rows.append({"id": len(rows) + 1, **times, "salt": sorted(arm["name"] for arm in arms)} | _ranges(arms))
    op.bulk_insert(experiments, rows)


def _ranges(arms: list[dict[str, Any]]) -> dict[str, Any]:
    ranges, start = {}, 0
    for arm in arms:
        end = min(start + round(arm["share"] * _PLACES), _PLACES)
        ranges[arm["name"]], start = [[start, end]] if start < end else [], end
    return {"ranges": {"": [[start, _PLACES]] if start < _PLACES else []} | ranges}
