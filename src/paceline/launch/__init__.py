"""Sweeps, and where their runs are trained: here, on Ray or on Slurm."""
