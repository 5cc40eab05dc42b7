"""Finding and outlining the resection cavity."""
