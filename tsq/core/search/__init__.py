"""Sweeps that look for the best configuration.

`space` says what may be tried and draws from it, `goal` says what is best, `stopping` decides which
runs have fallen behind, and `wandb_file` reads all three from a sweep file of Weights & Biases.
"""
