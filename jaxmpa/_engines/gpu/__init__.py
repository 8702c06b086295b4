"""The Mosaic GPU kernels of the "fused" engine."""
