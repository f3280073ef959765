"""Closed-form learning of PSR and PSR-f. Start reading at fit.py."""
