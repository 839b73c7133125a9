"""Store the ledger, its history and the inbox, in SQLite or PostgreSQL, and hold the lock that allows one writer."""
