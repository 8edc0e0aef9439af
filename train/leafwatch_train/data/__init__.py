"""Reads annotated image directories into one sample type, and splits them without leakage."""
