"""Distributions of one column, which are fitted by Newton's method. ``parametric`` says how to add one."""
