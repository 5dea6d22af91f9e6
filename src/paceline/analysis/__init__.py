"""Statistics over runs, and the report. Nothing here imports JAX, or any code that a folder names."""
