"""Models of sequences of real vectors."""
