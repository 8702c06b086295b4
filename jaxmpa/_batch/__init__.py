"""Many fits: broadcasting, planning, chunks and processes."""
