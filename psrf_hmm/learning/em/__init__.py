"""Learning HMMs by expectation maximisation."""
