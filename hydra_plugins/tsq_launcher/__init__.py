"""`hydra/launcher=tsq`."""
