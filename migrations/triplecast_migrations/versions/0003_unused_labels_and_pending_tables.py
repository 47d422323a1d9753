"""What it takes to purge unused labels, a record of the tables that wait to be dropped, and SQLite's statistics."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

MARKED = sa.text("unused_since IS NOT NULL")
# Each label's id, once for each use of it by a false triple.
FALSE_USES = {
    "entities": "SELECT head AS id FROM {false} UNION ALL SELECT tail FROM {false}",
    "relations": "SELECT relation_id AS id FROM {false}",
}


def upgrade() -> None:
    op.create_table("pending_tables", sa.Column("graph_id", sa.Integer(), primary_key=True, autoincrement=False))
    with_false = op.get_bind().scalars(sa.text('SELECT id FROM graphs WHERE "false" > 0')).all()
    for table, facts in (("entities", "degree"), ("relations", "triples")):
        op.add_column(table, sa.Column("false", sa.Integer(), nullable=False, server_default="0"))
        op.add_column(table, sa.Column("added", sa.Integer(), nullable=False, server_default="0"))
        op.add_column(table, sa.Column("unused_since", sa.Integer()))
        for graph in with_false:
            uses = FALSE_USES[table].format(false=f"triples_{graph} WHERE split = 3 AND removed IS NULL")
            op.execute(
                f'UPDATE {table} SET "false" = counts.n FROM (SELECT id, count(*) AS n FROM ({uses}) AS uses '
                f"GROUP BY id) AS counts WHERE graph_id = {graph} AND {table}.id = counts.id"
            )
        # When they were last used is not known, so they stay for as long as any older model does.
        version = "SELECT version FROM graphs WHERE graphs.id = graph_id"
        op.execute(f'UPDATE {table} SET unused_since = ({version}) WHERE {facts} = 0 AND "false" = 0')
        op.create_index(
            f"{table}_unused", table, ["graph_id", "unused_since"], sqlite_where=MARKED, postgresql_where=MARKED
        )
    if op.get_bind().dialect.name == "sqlite":
        op.execute("ANALYZE sqlite_master")  # creates the table of statistics
        for index, shape in (("", "1000000 100000 10 1 1"), ("_by_tail", "1000000 100000 10 1")):
            names = f"'triples_' || id, 'triples_' || id || '{index}'"
            op.execute(f"INSERT INTO sqlite_stat1 SELECT {names}, '{shape}' FROM graphs WHERE version > 0")
        op.execute("ANALYZE sqlite_master")
