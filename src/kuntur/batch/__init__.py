"""Batch systems behind one bulk interface."""
