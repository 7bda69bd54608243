"""Writes a policy for use elsewhere: as one file that `load_policy` opens, or as an ONNX graph."""
