"""Reading images, and their geometry and intensity."""
