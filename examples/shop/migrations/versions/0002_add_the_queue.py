"""Add dbqueue's schema."""

import dbqueue

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    dbqueue.migrate.upgrade("0001")


def downgrade() -> None:
    dbqueue.migrate.downgrade("0001")
