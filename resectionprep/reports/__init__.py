"""The participant report."""
