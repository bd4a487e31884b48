"""What only items have: contents, numbers and stock."""
