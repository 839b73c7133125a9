"""State in a folder: a SQLite ledger, a lock file, and a file for each message of the inbox."""
