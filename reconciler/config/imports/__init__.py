"""Turn other tools' inventories into documents."""

from reconciler.config.imports.dps import from_dps
from reconciler.config.imports.inventory import Imported
from reconciler.config.imports.spreadsheet import from_csv

__all__ = ["Imported", "from_csv", "from_dps"]
