"""Hankel statistics that are computed from a known model."""
