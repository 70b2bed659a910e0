"""The schedd's mapping plugin: it hands a token's claims to the service, and prints the answer.

It runs by itself, under any Python 3 that HTCondor's account can reach.
"""

import os
import re
import socket
import sys
import time

PATIENCE = 15  # for a service that is restarting; the schedd waits 20 s


def main(path: str) -> int:
    deadline = time.monotonic() + PATIENCE
    os.chdir(os.path.dirname(path))  # a socket's address has room for 107 bytes
    with socket.socket(socket.AF_UNIX) as service:
        service.settimeout(PATIENCE)
        while service.connect_ex(os.path.basename(path)) and time.monotonic() < deadline:
            time.sleep(0.1)
        service.sendall(sys.stdin.buffer.read())
        service.shutdown(socket.SHUT_WR)
        answer = service.makefile().read(256)
    if not re.fullmatch(r"(?!root@)[\w.-]+@[\w.-]+\.(client|refused)", answer):
        return 2
    print(answer)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
