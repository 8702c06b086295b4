"""From arrays to a start: rows, outliers, the frame and the first plane."""
