"""`lazuli compile`: what a script would need on a GPU that this machine does not have."""
