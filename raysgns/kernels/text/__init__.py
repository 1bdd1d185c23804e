"""Kernels over strings, which reading and counting use."""
