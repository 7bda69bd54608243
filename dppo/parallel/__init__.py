"""Ranks, exact reductions, placement and failure handling. The only importer of mpi4py."""
