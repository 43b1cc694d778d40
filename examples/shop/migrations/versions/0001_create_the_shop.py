"""Create the shop's tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create("accounts", sa.Column("name", sa.String, nullable=False))
    _create("users", sa.Column("email", sa.String, nullable=False, unique=True))
    _create(
        "orders",
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id"), nullable=False),
        sa.Column("user_id", sa.Integer, sa.ForeignKey("users.id"), nullable=False, index=True),
        sa.Column("total", sa.Numeric, nullable=False),
        sa.Column("placed_at", sa.DateTime(True), nullable=False, server_default=sa.func.now()),
    )
    _create(
        "products",
        sa.Column("sku", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("price", sa.Numeric, nullable=False),
    )
    _create(
        "emails",
        sa.Column("recipient", sa.String, nullable=False),
        sa.Column("text", sa.String, nullable=False),
    )


def downgrade() -> None:
    for table in ("emails", "products", "orders", "users", "accounts"):
        op.drop_table(table)


def _create(table: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(table, sa.Column("id", sa.Integer, primary_key=True), *columns)
