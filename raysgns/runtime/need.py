from raysgns.runtime.discovery import needs_ray

__all__ = ["needs_ray"]
