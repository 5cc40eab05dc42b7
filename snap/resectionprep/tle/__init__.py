"""Classifying pre-operative scans by their grey matter, after Gleichgerrcht et al. (2021)."""
