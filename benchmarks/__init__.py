"""Measurements. benchmarks/README.md says how to run each."""
