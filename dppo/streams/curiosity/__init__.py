"""Curiosity: streams whose signal a learned model makes."""
