"""Saving models to files of arrays and JSON, and loading them. docs/saving.md specifies the format."""
