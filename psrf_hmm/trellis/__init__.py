"""Inference in a hidden Markov chain, whatever it emits and whatever drives it."""
