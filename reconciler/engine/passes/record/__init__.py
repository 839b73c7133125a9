"""The last part of a pass: report what it reached, and store that in the ledger and the history."""
