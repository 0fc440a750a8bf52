"""One file for each format of the log. A released one never changes."""
