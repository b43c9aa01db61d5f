"""A character device in front of swtpm's port: a terminal that passes TPM commands through. Prints its path as JSON."""

import json
import os
import socket
import sys
import tty


def message(stream):
    header = stream.read(6)
    return header + stream.read(int.from_bytes(header[2:]) - 6)


controller, device = os.openpty()
tty.setraw(device)
os.fchmod(device, 0o666)
print(json.dumps({"path": os.ttyname(device)}), flush=True)
with os.fdopen(controller, "rb") as commands:
    while True:
        command = message(commands)
        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as tpm:
            tpm.sendall(command)
            os.write(controller, message(tpm.makefile("rb")))
