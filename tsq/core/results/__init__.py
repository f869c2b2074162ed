"""What finished jobs add up to: the table of results, and the report."""
