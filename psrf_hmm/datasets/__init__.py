"""Generators of models with a known truth."""
