"""The settings, layout and profile files: their pydantic models, validation and loading.

Class names, keys and field order are part of the JSON Schemas and of `settings_sha256`.
"""
