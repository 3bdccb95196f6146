"""Drives search and measurement over a list of shapes, and writes the records."""

from gemmtune.tuning.api import tune

__all__ = ["tune"]
