"""The MQTT payloads: events, status and commands. Imports no OpenCV, because the center uses it too."""
