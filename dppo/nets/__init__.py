"""Encoders, memory, distributions and the actor-critic made of them."""
