"""Scoring and fairness put together: a version, and the ranker that serves it."""

FORMAT = 3
"""Of the versions that this release writes. It stands here so that opening a store need not load the kernels."""
