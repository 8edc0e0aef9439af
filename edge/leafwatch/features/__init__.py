"""The hand-crafted plant features of the papers. Training and the station both compute them with this code."""
