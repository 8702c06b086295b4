"""One fit: its inputs, its compiled program, and the functions that users call."""
