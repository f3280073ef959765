"""Kernels for learning and running predictive state representations."""
