"""The shipped profiles. This file packages them in the wheel as `leafwatch.starter_calibration`."""
