"""Reading and writing hmmlearn's models, and running its EM."""
