"""Submits batch jobs, carries them past their time limit, and checks a machine or an allocation."""
