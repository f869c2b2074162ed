"""What people type: options, sweeps and settings."""
