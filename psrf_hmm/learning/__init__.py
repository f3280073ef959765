"""Functions from statistics to models, and the estimators on top of them."""
