"""Trains many seeds and settings, from a grid or a search, on this machine or as a SLURM job array."""
