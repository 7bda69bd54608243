"""Ordinary envs in processes of their own. Nothing that a worker imports from dppo loads torch or MPI."""
