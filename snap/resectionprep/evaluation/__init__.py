"""Agreement of masks with reference masks."""
