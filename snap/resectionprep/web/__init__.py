"""The web app: cases on disk, a queue of `resectionprep-scan` jobs, and the pages that show them."""
