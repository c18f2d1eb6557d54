"""What the service does for a request, whichever protocol brought it."""
