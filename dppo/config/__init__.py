"""The options of a run: their schema, how values are read, files and presets."""

from dppo.config.schema import Config

__all__ = ["Config"]
