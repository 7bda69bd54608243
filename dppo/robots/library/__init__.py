"""The common terms. Each is a function of a SimState over the whole batch; docs/robot-terms.md lists them."""
