"""Making room for multi-core jobs."""
