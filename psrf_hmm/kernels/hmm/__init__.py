"""Kernels for HMMs and operator models."""
