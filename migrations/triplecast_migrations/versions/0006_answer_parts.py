"""The results of jobs of the kind `predict`."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "answer_parts",
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("end_row", sa.Integer(), primary_key=True),
        sa.Column("first_row", sa.Integer(), nullable=False),
        sa.Column("last_entity", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
