"""The factory: offers entries, and keeps the requested pilots at each."""
