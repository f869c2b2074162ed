"""Draws curves. Only `tsq plot` imports this, since numpy and matplotlib are slow to load."""
