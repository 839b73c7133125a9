"""The first part of a pass: make a plan, and check that it may be carried out."""
