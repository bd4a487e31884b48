"""Invented shoppers and their traffic, and the sandboxes that keep it away from real data."""
