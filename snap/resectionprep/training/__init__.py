"""Building the shipped template and models."""
