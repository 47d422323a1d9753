"""A log of each graph's changes, a history for each alias, and a job's evaluated models and promotion."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

BYTEWISE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for name in ("models", "promotion"):
        op.add_column("jobs", sa.Column(name, sa.JSON()))
    op.create_table(
        "change_log",
        sa.Column("graph_id", sa.Integer(), sa.ForeignKey("graphs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("version", sa.Integer(), primary_key=True),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.Column("triples", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "alias_moves",
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("alias", BYTEWISE, sa.ForeignKey("aliases.name", ondelete="CASCADE"), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text()),
        sa.Column("undone", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("alias_moves_by_alias", "alias_moves", ["alias", "number"])
    first_moves = sa.text(
        "INSERT INTO alias_moves (alias, model_id, cause, undone, created_at) "
        "SELECT name, model_id, 'upgrade', false, :now FROM aliases"
    )
    op.execute(first_moves.bindparams(now=time.time()))
