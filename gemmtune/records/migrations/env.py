"""Alembic runs this file. The connection comes from `upgrade`, with its transaction begun."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
