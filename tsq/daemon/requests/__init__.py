"""What the daemon does for each request. A module is named after its verb."""
