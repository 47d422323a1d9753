"""A count of false triples for each graph, and several types for each entity."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

BYTEWISE = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("graphs", sa.Column("false", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "entity_types",
        sa.Column("graph_id", sa.Integer(), nullable=False),
        sa.Column("entity_id", sa.Integer(), nullable=False),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.Column("type", BYTEWISE, nullable=False),
        sa.PrimaryKeyConstraint("graph_id", "entity_id", "ordinal"),
        sqlite_with_rowid=False,
    )
    op.execute("INSERT INTO entity_types SELECT graph_id, id, 0, type FROM entities WHERE type IS NOT NULL")
    op.create_index("entity_types_by_type", "entity_types", ["graph_id", "type", "entity_id"], unique=True)
    op.drop_index("entities_by_type", "entities")
    op.drop_column("entities", "type")
