"""The stock state functions, which `psrf_hmm.state` offers."""
