"""Check the documents against each other."""
