"""Defines a job's record, its states, and every move between them."""
