"""Any daemon under condor_master."""
