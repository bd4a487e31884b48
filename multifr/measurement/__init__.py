"""Accuracy and fairness metrics, and tests of significance."""
