"""The Hydra launcher that `hydra/launcher=tsq` selects."""
