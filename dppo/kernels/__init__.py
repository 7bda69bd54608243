"""The CPU accelerator: NumPy versions of the commonest networks and gradients.

Nothing below this package knows of it. `choice.py` decides where it runs, and `--no-numpy-path` turns it off.
"""
