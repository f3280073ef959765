"""Summaries. The base classes import this folder when asked for one, so it cannot import their subclasses."""
