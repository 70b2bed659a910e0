"""Kerberos tickets that last as long as the job."""
