"""The ways to turn Hankel statistics into a model, one in each file."""
