"""Create the queue. The statements are in migrations/sql/0001."""

from alembic import context

from dbqueue.migrate import run_in_alembic, scripts

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_in_alembic(scripts.step_up(revision, context.config.attributes["schema"]))


def downgrade() -> None:
    run_in_alembic(scripts.step_down(revision, context.config.attributes["schema"]))
