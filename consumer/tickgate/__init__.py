"""A Kafka gate that checks market ticks against a data contract, exactly once."""

from importlib.metadata import version

__version__ = version("tickgate")
