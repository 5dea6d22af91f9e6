"""Environments: compiled ones that run inside JAX programs, and host ones that Python steps."""
