"""Hankel statistics that are counted from data."""
