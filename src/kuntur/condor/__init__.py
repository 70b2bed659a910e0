"""HTCondor: its programs, its configuration, its ads. The only importer of its bindings."""
