"""Reading and writing pomegranate's models, and running its EM."""
