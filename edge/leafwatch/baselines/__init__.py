"""Calibrates baselines of healthy plants, and stores them in the calibration directory."""
