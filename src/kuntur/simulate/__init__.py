"""Modelled sites around the real planner."""
