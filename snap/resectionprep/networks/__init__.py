"""Keras architectures, model folders and inference."""
