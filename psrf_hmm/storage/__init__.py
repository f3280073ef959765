"""Moving records of arrays and JSON in and out of a file. docs/saving.md specifies the format.

This package knows no model. Each class makes its own record, and ``psrf_hmm.loading`` lists the classes.
"""
