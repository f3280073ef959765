"""Predictive state representations, learned or converted."""
