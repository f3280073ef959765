"""Models compared side by side."""
