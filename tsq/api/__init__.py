"""The public Python API. With call/, it is nearly all that tsq-api ships."""
