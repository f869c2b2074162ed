"""What starts now, where, and why the rest waits."""
