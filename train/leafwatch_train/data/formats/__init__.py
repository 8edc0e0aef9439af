"""Readers of the supported annotation formats."""
