"""Patrol mode: assign plants to slots, keep each slot's history, and raise zone alerts."""
