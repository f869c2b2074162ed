"""Types and decisions. Pure: no I/O and no clock."""
