"""The web app: cases on disk, a queue of jobs, and the pages that show them."""
