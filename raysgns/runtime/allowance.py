from raysgns.runtime.resources import holding, usable_cpus

__all__ = ["holding", "usable_cpus"]
