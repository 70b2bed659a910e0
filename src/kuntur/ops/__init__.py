"""The operator's chores: deployment, backups, checking a host, taking on a VO."""
