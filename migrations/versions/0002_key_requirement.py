"""The record that a database has had an API key."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "key_requirement", sa.Column("id", sa.Integer, primary_key=True, autoincrement=False)
    )
    # A record's caller is the only trace of a revoked key, or of a key from the environment.
    op.execute(
        "INSERT INTO key_requirement (id) SELECT 1 WHERE EXISTS (SELECT 1 FROM api_keys) "
        "OR EXISTS (SELECT 1 FROM records WHERE caller IS NOT NULL)"
    )
