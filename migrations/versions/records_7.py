"""Tombstones hold a keyed hash, apart from the user's key. Versions can be rewritten without erased users."""

import hashlib
import secrets

import sqlalchemy as sa
from alembic import op

revision = "records_7"
down_revision = "records_6"


def upgrade() -> None:
    secret = secrets.token_bytes(32)
    id_secret = op.create_table("id_secret", sa.Column("secret", sa.LargeBinary(), primary_key=True))
    op.bulk_insert(id_secret, [{"secret": secret}])

    old = op.get_bind().execute(sa.text("SELECT user_key, id_hash, batch, erased_at FROM erasures")).all()
    op.drop_table("erasures")
    erasures = op.create_table("erasures", sa.Column("user_key", sa.Integer(), primary_key=True, autoincrement=False))
    tombstones = op.create_table(
        "tombstones",
        sa.Column("pseudonym", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("batch", sa.BigInteger(), primary_key=True, autoincrement=False, index=True),
        sa.Column("erased_at", sa.Double(), nullable=False),
        sa.Column("dated_later", sa.JSON(), nullable=False),
    )
    op.bulk_insert(erasures, [{"user_key": key} for key in sorted(row.user_key for row in old)])
    op.bulk_insert(
        tombstones,
        [
            {"pseudonym": _pseudonym(secret, hashed), "batch": batch, "erased_at": erased_at, "dated_later": []}
            for hashed, batch, erased_at in sorted((bytes(row.id_hash), row.batch, row.erased_at) for row in old)
        ],
    )

    op.add_column("versions", sa.Column("revision", sa.Text(), nullable=False, server_default=""))
    op.add_column("versions", sa.Column("scrubbed_to", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("versions", sa.Column("scrubbed_at", sa.Double(), nullable=False, server_default="0"))


def _pseudonym(secret: bytes, sha256: bytes) -> int:
    bare = (int.from_bytes(sha256[:8]) >> 2).to_bytes(8)
    return -2 - (int.from_bytes(hashlib.blake2b(bare, key=secret, digest_size=8).digest()) >> 2)
