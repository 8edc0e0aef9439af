"""GenICam cameras, through harvesters. harvesters is slow to import, so other packages import these modules lazily."""
