"""The stages by which ``refine=True`` improves on the closed form. ``refinement`` lists them."""
