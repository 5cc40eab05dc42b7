"""What was removed, and what is left."""
