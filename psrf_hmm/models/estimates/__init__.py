"""An HMM's parameters, their standard errors, and the order of its states."""
