"""Pictures of comparisons and of models."""
