"""task-spooler's command line, thin over the client."""
