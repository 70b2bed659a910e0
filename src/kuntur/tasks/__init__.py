"""Work that HTCondor runs for the operator: probes, other daemons, and virtual machines."""
