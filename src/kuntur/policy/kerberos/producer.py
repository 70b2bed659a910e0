"""What condor_submit runs as the user. The fragment joins it to gss.py, as one script for the system's Python."""

import os
import pwd
import sys

from kuntur.policy.kerberos.gss import Context, Credential, GssError


def produce(service: str, krb5_conf: str) -> None:
    """HTCondor takes any output for a credential, so a failure prints none."""
    if krb5_conf:
        os.environ.setdefault("KRB5_CONFIG", krb5_conf)
    principal = f"{pwd.getpwuid(os.getuid()).pw_name}@{service.partition('@')[2]}"
    advice = f"Run `kinit -f {principal}` and submit again."
    try:
        credential = Credential.of_client(principal)
        has_time = credential.describe()[1] > 0
    except GssError as error:
        sys.exit(f"\nJobs here need your Kerberos ticket, and you have none ({error}). {advice}")
    if not has_time:
        sys.exit(f"\nYour Kerberos ticket has expired. {advice}")
    try:
        token = Context(credential).delegate(service)
    except GssError as error:
        sys.exit(f"\nKerberos gives you no ticket for the batch service, {service}: {error}.")
    if not token:
        sys.exit(f"\nYour Kerberos ticket is not forwardable, or the KDC does not answer. {advice}")
    sys.stdout.buffer.write(token)
