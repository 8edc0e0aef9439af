"""Read-only views of the stored data. The dataclasses' field names are the keys of the JSON API."""
