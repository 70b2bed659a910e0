"""Runtime environments: ARC's shell scripts that a job asks for by name."""
