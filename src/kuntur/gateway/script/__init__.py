"""From a job to the script that runs it, and back to what it used."""
