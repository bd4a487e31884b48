"""The arrays that every other package speaks in: events, groups and the catalogue."""
