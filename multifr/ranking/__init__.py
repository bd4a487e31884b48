"""Scoring and fairness put together: a version, and the ranker that serves it."""
