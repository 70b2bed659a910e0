"""A script in a virtual machine, as a job."""
