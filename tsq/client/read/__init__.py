"""Everything that a client reads for itself. Only the cards need a daemon."""
