"""Stores of experience. They hold raw values; normalisation happens when they are read."""
