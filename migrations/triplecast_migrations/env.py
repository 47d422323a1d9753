"""Alembic's entry point. `triplecast.store.migrate` passes the connection, locked and in a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
with context.begin_transaction():
    context.run_migrations()
