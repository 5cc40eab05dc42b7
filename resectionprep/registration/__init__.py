"""Registering a scan to another scan, to the template, or to a diffusion or functional image."""
