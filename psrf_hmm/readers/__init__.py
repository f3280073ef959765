"""Reading sequences from files and tables."""
