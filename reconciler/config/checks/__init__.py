"""Check the documents against each other, once each has been read and checked by itself."""
