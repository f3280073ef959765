"""Alphabets, ragged arrays of symbols, and file readers."""
