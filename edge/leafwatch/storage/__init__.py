"""Durable storage of events and evidence images until the broker acknowledges them, and their retention afterward."""
