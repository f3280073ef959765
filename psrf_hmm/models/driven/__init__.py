"""HMMs that a state function drives."""
