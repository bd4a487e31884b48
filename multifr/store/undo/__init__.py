"""Taking an import back. Each event, login and field becomes what the other writes alone would have made it."""
