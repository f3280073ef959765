"""Immutable models of symbol sequences."""
