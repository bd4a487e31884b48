"""Interactions, and the rule by which each counts once."""
