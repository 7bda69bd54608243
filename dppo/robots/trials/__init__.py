"""Tries a task's robot and terms in a few envs, before anything is trained on them."""
