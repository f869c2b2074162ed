"""Decides which jobs start now and on which cards, and why the others wait."""
