"""Skip the docstring examples that need pomegranate where it is not installed."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("pomegranate") else ["psrf_hmm/adapters/pomegranate/*.py"]
