"""Sources of training data, which is sampled and counted where it lies: in memory, in a file or in Dask."""
