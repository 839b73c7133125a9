"""Keep the ledger and its history, and hold the lock."""
