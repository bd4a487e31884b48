"""The signals that score items."""
