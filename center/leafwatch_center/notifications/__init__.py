"""Delivery of alerts to external services."""
