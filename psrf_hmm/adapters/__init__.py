"""The only importers of hmmlearn and pomegranate."""
