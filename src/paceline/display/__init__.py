"""What the terminal shows: progress on standard error, and results on standard output."""
