"""Fitting, scoring and ranking several models on the same data."""
