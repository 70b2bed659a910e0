"""The site gateway: two doors, and one pipeline to the batch system."""
