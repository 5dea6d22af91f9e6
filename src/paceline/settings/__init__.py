"""Settings: where they come from, how they are layered, and what is refused."""
