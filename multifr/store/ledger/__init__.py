"""How processes share the exposure ledger: deltas pass through a journal, and checkpoints are kept in SQL."""
