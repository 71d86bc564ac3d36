"""The script's side of `lazuli compile`. Its patches are made in that process alone."""
