"""A short-lived process that runs one --on-finish line or sends one message."""
