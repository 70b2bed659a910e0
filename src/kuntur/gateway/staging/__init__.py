"""Moving a job's files from and to storage."""
