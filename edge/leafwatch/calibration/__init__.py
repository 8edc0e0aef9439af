"""Optical calibration (exposure, flat field, color, scale), and writing its results to the settings files."""
