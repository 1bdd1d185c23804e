"""Moved."""

from raysgns.data.tables.frames import is_ray_dataset

__all__ = ["is_ray_dataset"]
