"""Checking a host and its entries, without changing either."""
