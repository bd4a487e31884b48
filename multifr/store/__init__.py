"""All access to SQL, the ledger's journal and versions' files."""
