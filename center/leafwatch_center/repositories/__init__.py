"""Database access. Each module updates its own tables from new messages, and queries them."""
