"""What hardware and XLA need, kept out of the mathematics."""
