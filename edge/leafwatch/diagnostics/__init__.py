"""`leafwatch check`: tests of each part of a station, and the live view."""
