"""Turn other tools' inventories into documents."""
