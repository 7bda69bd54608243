"""One script for each peer. They run in the peers' venv and never import dppo."""
