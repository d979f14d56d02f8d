"""A throw-away PostgreSQL server with default settings, and so full durability."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common.setup import scratch


@dataclass(frozen=True)
class Server:
    port: int

    def url(self, database: str) -> str:
        # The server asks for no password, but dlt insists on one.
        return f"postgresql://postgres:unchecked@127.0.0.1:{self.port}/{database}"

    def run(self, *statements: str, database: str = "postgres") -> None:
        subprocess.run(psql(self.url(database), *statements), check=True)


def psql(url: str, *statements: str) -> list[str]:
    commands = [f"--command={statement}" for statement in statements]
    return [str(programs() / "psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", *commands, url]


def programs() -> Path:
    """Debian keeps the server's programs off the PATH, and wraps psql in a slow script."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        sys.exit("initdb was not found; install PostgreSQL")
    return Path(initdb).parent


@contextmanager
def server(parent: Path) -> Iterator[Server]:
    with scratch(parent) as folder:
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)

        def control(program: str, *arguments: str) -> None:
            command = [str(programs() / program), "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        control("initdb", "--username=postgres", "--auth=trust", "--locale=C.UTF-8", "--no-sync")
        control(
            "pg_ctl", "start", "--log=log", f"--options=-h 127.0.0.1 -p {port} -k '' -c client_min_messages=warning"
        )
        try:
            yield Server(port)
        finally:
            control("pg_ctl", "stop", "--mode=immediate")
