"""Model training and backtests over archived pings."""

from ...models.trainer import Recipe
from .pipeline import train

__all__ = ["Recipe", "train"]
