"""Shards, and the experience that they collect."""
