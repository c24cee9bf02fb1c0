"""Numba functions from arrays to arrays. Nothing here does I/O or knows a label."""
