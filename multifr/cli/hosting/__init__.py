"""Running a service, and finding the one that runs on a data folder."""
