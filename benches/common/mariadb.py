"""A throw-away MariaDB server, as a source only."""

import getpass
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common.setup import scratch


@dataclass(frozen=True)
class Server:
    port: int

    def url(self, database: str) -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def client(self, *statements: str) -> list[str]:
        options = ["--host=127.0.0.1", f"--port={self.port}", "--user=root", "--local-infile"]
        return ["mariadb", "--no-defaults", *options, f"--execute={'; '.join(statements)}"]

    def run(self, *statements: str) -> None:
        subprocess.run(self.client(*statements), check=True)


@contextmanager
def server(parent: Path) -> Iterator[Server]:
    with scratch(parent) as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            started = Server(free.getsockname()[1])
        shared = ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder}/data"]
        install = ["mariadb-install-db", *shared, "--auth-root-authentication-method=normal"]
        subprocess.run(install, check=True, capture_output=True)
        options = ["--bind-address=127.0.0.1", f"--port={started.port}", f"--socket={folder}/socket"]
        with subprocess.Popen(["mariadbd", *shared, *options], stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and subprocess.run(started.client("DO 1"), capture_output=True).returncode:
                    time.sleep(0.1)
                yield started
            finally:
                process.kill()
