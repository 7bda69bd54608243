"""A trained policy on its own, its files and its exports."""
