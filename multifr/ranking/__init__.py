"""Scoring and fairness put together: a version, the ranker that serves it, and its calibration."""
