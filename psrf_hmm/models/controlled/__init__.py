"""Models of symbols given actions."""
