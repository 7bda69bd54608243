"""Shards of envs, and the collector that plays the policy in them."""
