"""Reading users' files, and storing them all or not at all."""
