"""The classifier that tunes itself, and its parts."""
