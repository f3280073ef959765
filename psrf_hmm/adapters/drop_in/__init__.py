"""What the classes of ``psrf_hmm.drop_in`` share."""
