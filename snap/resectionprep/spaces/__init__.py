"""Results in other spaces: the template's, and that of a diffusion or functional scan."""
