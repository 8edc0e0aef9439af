"""The starter models. This file lets them travel in the wheel as `leafwatch.starter_models`."""
