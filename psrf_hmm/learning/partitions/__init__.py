"""Sampling and counting training data where it lies: in memory, or on Dask's workers."""
