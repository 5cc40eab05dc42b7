"""Labelling the brain's regions."""
