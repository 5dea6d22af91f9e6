"""Datasets: finding, reading, checking and writing them."""
