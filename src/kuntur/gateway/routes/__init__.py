"""Routes: which queue takes a job, and as what."""
