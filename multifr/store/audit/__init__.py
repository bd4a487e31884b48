"""What the audit keeps beside the list log, and what it reads of the records."""
