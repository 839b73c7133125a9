"""What a plan starts from: the config, the ledger and the readings, joined into arrays."""
