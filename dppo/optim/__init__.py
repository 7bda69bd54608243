"""Gradient steps over all shards."""
