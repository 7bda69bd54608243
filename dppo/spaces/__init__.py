"""Gymnasium spaces as the flat arrays that buffers and networks use."""
