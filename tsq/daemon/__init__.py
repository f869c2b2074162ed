"""Decides what runs where. Single-threaded, and the index's only writer."""
