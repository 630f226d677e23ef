"""Run work on threads or on Ray. Nothing here knows about images."""
