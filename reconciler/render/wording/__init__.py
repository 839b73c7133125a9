"""Choose what is worth showing, and the words for it, once for all output formats."""
