"""Reading tables, from text and from DataFrames."""
