"""The read-out, which learns from f what to add to the log-probabilities of a mixture. See ``fit``."""
