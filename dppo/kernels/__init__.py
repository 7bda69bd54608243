"""The CPU backend of the networks, the optimizers and the robot terms. It knows no algorithm.

A loss runs as Python at every step, on stand-ins for tensors that note its calls of torch (`recording.py`). The first
time that a sequence of calls is seen, torch runs it on samples and differentiates it, and each of its operations
becomes instructions (`tracing.py`, `operations.py`). The C code in c/ carries those out for all shards (`program.py`).
"""
