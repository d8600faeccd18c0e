"""Contracts: their model, their loading and the kinds of rule that they can hold."""
