"""Partition priors and their calibration."""
