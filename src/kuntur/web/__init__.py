"""The dashboard, its JSON API and its metrics."""
