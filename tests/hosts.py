"""Runs a program as two hosts of two CPU devices each, which meet on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

START = """
import sys
import jax

host, port = map(int, sys.argv[1:])
address = f"127.0.0.1:{port}"
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    address, 2, host, cluster_detection_method="deactivate", coordinator_bind_address=address
)
"""


def run(program, folder):
    """`program` has `jax` and its number, `host`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    direct = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    direct["PYTHONPATH"] = str(Path(__file__).parents[1])
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", START + program, str(host), str(port)],
            cwd=folder,
            env=direct | {"PYTHONHASHSEED": str(host)},
        )
        for host in range(2)
    ]
    try:
        assert [host.wait(timeout=600) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
