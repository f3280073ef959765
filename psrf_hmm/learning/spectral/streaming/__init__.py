"""Counting data that comes in chunks, from a large file or from a Dask bag."""
