"""How likely a user is to choose each item: signals, and their blend."""
