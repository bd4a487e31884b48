"""Jobs, the data that they read, and the versions that they publish."""
