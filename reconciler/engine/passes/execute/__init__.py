"""The second part of a pass: lower caps, then raise them, then write profiles and Kueue's objects."""
