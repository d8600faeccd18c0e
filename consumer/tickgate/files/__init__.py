"""Ticks in files: reading them, checking them and writing the results."""
