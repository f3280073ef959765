"""Learners for real vectors."""
