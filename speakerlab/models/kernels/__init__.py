"""Vectorised numba kernels. They only add speed, and are not needed to follow the papers: see docs/kernels.md."""
