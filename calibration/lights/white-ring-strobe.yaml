# The same light, flashed by the camera for a moving belt: 1 ms smears a belt at 0.5 m/s by half a millimetre.
# A starting point, not measured on a real light.
brightness_percent: 100
exposure_us: 1000
gain_db: 6
white_balance: {red: 1.6, green: 1.0, blue: 1.7}
settle_ms: 0
