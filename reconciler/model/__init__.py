"""Documents, units, and the values passed between the other packages."""
