"""The SQLite index: the only SQL."""
