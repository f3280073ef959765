"""Bases, and the counted or exact statistics that spectral learning solves."""
