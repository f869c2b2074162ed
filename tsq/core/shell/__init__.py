"""Reads as much of bash as tsq must: where commands end, and what is quoted."""
