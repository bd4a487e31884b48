"""What a shop puts on its pages: the script, and the limits of a key that everybody can read."""
