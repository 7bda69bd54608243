"""Arrays on a torch device that behave as NumPy's, and the transfers between host and device."""
