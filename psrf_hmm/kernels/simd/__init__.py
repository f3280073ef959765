"""Vector arithmetic that the other kernels are built from."""
