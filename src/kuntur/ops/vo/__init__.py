"""Taking on a VO."""
