"""Reads a robot's files as their makers ship them, and mends what MuJoCo would refuse or misread."""
