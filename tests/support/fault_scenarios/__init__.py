"""Fault-injection scenarios. tests/system/test_faults.py runs the short forms, benchmarks/faults.py the full ones.

A scenario takes an empty directory and a size. It asserts each requirement separately, and returns a summary of its
measurements.
"""
