"""Experience, and the buffers that hold it for learning."""
