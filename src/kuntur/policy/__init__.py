"""A shared batch service: what it adds to an HTCondor pool, as configuration and a few services."""
