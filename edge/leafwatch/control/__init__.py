"""The local socket through which `calibrate` and `check` use the camera of a running station."""
