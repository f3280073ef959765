"""Hidden Markov models of symbols, of bins, of vectors and with actions, and the chain that they share."""
