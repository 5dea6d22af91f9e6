"""Returns, losses, distributions and running statistics: arrays in, arrays out."""
