"""Evaluating in other processes, here or on a Dask cluster. The search decides; workers only run cases."""
