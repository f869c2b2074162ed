"""The live view that `tsq top` opens."""
