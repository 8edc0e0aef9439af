"""Segments the plants in a frame and analyzes them. Pure functions: no clock, network or disk."""
