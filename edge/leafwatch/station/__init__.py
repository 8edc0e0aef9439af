"""The long-running service: its main loop, configuration reloading, health alerts and status."""
