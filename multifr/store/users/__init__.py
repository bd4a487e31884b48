"""What only users have: sessions, logins, pseudonyms and erasure."""
