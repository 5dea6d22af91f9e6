"""A run on disk: its folder, its policies, and the training that fills them."""
