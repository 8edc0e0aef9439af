"""What the station modes share: the mode protocol, the configuration snapshot and the event recorder."""
