"""Geometry, intensity and registration."""
