"""The command line, which parses flags, calls the library and prints the results."""
