"""Permanent worker nodes."""
