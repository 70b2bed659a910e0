"""The door for HTCondor's clients: a real schedd, whose jobs the gateway takes over."""
