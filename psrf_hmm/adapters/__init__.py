"""Adapters for hmmlearn and pomegranate. No other package imports those libraries."""
