"""Tracks plants through a stream of frames, and reports each plant once."""
