"""Which schedd each user has."""
