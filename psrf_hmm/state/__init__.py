"""State functions: what the user already knows about the history."""
