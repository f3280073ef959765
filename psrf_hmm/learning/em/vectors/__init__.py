"""EM on rows of numbers. The codes of the sequences are the numbers of rows in a table."""
