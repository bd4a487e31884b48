from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Table

from multifr.store.schema import TRAFFIC

# The journal, where no Redis holds it.
ledger_deltas = Table(
    "ledger_deltas",
    TRAFFIC,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("written_at", Double, nullable=False, index=True),
    Column("bundle", LargeBinary, nullable=False),
)

# One row.
ledger_checkpoint = Table(
    "ledger_checkpoint",
    TRAFFIC,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("written_at", Double, nullable=False),
    Column("bundle", LargeBinary, nullable=False),
)
