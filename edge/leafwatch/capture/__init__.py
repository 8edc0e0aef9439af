"""Frame sources (GenICam camera, image directory, video file, simulator) and control of the ring light."""
