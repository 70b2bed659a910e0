"""From a job to the script that runs it, and back to what it used."""

from kuntur.gateway.script.body import job_script
from kuntur.gateway.script.grami import grami_text, read_grami
from kuntur.gateway.script.launch import Launch
from kuntur.gateway.script.stage0 import stage_zero

__all__ = ["Launch", "grami_text", "job_script", "read_grami", "stage_zero"]
