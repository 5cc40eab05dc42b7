"""The group level: every subject of a finished run, side by side."""
