"""Models whose state moves by one matrix for each symbol."""
