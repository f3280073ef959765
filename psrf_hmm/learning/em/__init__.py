"""Learning HMMs by expectation maximisation (EM).

``search``, ``iterate``, ``starts`` and ``expectation`` work for any ``family.Family``, which pairs
``transitions`` with one kind of emissions. ``categorical`` is the kind that emits symbols.
"""
