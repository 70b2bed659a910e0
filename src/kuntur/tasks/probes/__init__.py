"""Checks on a schedule."""
