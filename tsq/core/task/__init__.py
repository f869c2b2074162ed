"""How options become a task, which is a command with all that was asked for it."""
