"""Moves messages from the MQTT broker into the database, and requests replays of missing ones."""
