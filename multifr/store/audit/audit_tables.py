"""What the audit keeps beside the list log. None of it names a user."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from multifr.store.schema import RECORDS, TRAFFIC

# A packed `VersionSummary`, which outlives its version. It is empty for one that was gone before the audit met it.
version_summaries = Table(
    "version_summaries",
    TRAFFIC,
    Column("version", Text, primary_key=True),
    Column("payload", LargeBinary, nullable=False),
)

# The packed sums of many lists and users: see `audit.privacy.steps`. The segment is that of the last list.
steps = Table(
    "audit_steps",
    TRAFFIC,
    Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True, autoincrement=False),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False, index=True),
    Column("segment", Integer, nullable=False),
    Column("mixed", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)

# A period's noisy figures, as compressed JSON. They are drawn once, so that asking again tells nothing more.
releases = Table(
    "audit_releases",
    TRAFFIC,
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("span", BigInteger, primary_key=True, autoincrement=False),
    Column("policy", Text, primary_key=True),
    Column("payload", LargeBinary, nullable=False),
)

# Both forms of a sealed report, compressed. Nothing changes or removes a row.
reports = Table(
    "reports",
    RECORDS,
    Column("report_id", Text, primary_key=True),
    Column("start_at", Double, nullable=False),
    Column("end_at", Double, nullable=False),
    Column("sealed_at", Double, nullable=False),
    Column("digest", Text, nullable=False),
    Column("document", LargeBinary, nullable=False),
    Column("page", LargeBinary, nullable=False),
    Index("ix_reports_period", "end_at", "start_at", unique=True),
)
