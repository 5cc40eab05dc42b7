"""Running workflows: what is already done, cores and memory, progress, and publishing the results."""
