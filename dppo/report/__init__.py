"""Turns runs into a page, figures and tables. It reads only what runs have saved, and loads no torch."""
