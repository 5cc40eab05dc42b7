"""What a study asks of a resection: was the target removed, and which connections were cut."""
