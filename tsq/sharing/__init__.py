"""Handles what all the users of a machine share: leases on its cards, notices, and the canary."""
