"""Nipype wrappers: files in, one function called, files out."""
