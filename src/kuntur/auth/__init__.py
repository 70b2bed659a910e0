"""Tokens and sealed credentials."""
