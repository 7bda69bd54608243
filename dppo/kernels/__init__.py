"""The CPU accelerator: compiled versions of the commonest networks and gradients. Their C source is in c/.

Nothing below this package knows of it. `choice.py` decides where it runs, and `--no-numpy-path` turns it off.
"""
