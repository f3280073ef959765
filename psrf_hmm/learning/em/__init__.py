"""Learning HMMs by expectation maximisation (EM).

``fit`` is the whole of a fit. It, the ``search`` and the ``expectation`` work for any ``family.Family``,
which pairs ``transitions`` with emissions of ``symbols`` or of ``rows``.
"""
