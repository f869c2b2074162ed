"""The cards, their health, and who is on each."""
