"""The door for ARC's clients: its REST interface, versions 1.0 and 1.1."""
