"""The stations' MQTT messages: parsing, validation and display text."""
