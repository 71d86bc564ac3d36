"""The diagnosis of a run that Lazuli watched, from the figures that its processes keep."""
