"""The control center: stores the stations' MQTT messages, and serves web pages and a JSON API."""
