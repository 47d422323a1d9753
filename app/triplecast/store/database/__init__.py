"""Connections, the schema and SQL dialects."""
