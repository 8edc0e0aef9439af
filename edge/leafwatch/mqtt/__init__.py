"""The connection to the MQTT broker: publishing the outbox and the status, and receiving commands."""
