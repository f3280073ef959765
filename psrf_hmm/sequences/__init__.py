"""Alphabets and sequences of symbols, and how lists, strings and arrays become them."""
