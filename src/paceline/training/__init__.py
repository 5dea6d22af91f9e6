"""The loop, its two drivers, evaluation and placement. Nothing here knows an algorithm by name."""
