"""Compiled inner loops: free Numba functions over plain arrays."""
