"""How ``refine=True`` improves on the closed form: a mixture, and then ``learning.readout``."""
