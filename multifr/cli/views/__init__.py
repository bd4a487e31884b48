"""The service's replies as tables for the terminal."""
