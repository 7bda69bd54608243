"""The run folder: its layout, lock, checkpoints and provenance, and when a run saves and stops."""
