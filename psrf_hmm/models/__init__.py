"""Immutable models of sequences of symbols or vectors."""
