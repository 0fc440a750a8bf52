"""The service's web pages. The server draws them, and one script submits, cancels and refreshes."""
