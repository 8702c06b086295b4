"""From data as callers have it to checked arrays, on the host."""
