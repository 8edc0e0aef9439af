# A starting point for a white ring light of 6 to 10 W, about 45 cm from the plants. It was not measured on a real
# light: `leafwatch calibrate exposure` derives the station's own profile from it.
brightness_percent: 80
exposure_us: 5000
gain_db: 0
white_balance: {red: 1.6, green: 1.0, blue: 1.7}
settle_ms: 200
