"""The list log, and what the audit keeps beside it."""
