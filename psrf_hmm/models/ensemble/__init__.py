"""Models that combine or correct the predictions of others."""
