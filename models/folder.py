"""Public API for writing and opening a model directory."""

from .registry.directory import ModelFolder, write_model

__all__ = ["ModelFolder", "write_model"]
