"""Comparing models, plotting them, and classifying sequences with them."""
