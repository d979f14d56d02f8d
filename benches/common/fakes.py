"""Local servers that answer with as little work as Python allows."""

import socketserver
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue


@contextmanager
def serve(answer: Callable[[str, bytes], bytes], tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Answers each path and body with JSON, and yields the server's URL."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):
                while request := self.rfile.readline():
                    length = 0
                    while header := self.rfile.readline().strip().lower():
                        if header.startswith(b"content-length:"):
                            length = int(header.partition(b":")[2])
                    body = answer(request.split()[1].decode(), self.rfile.read(length))
                    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
                    self.wfile.write(head % len(body) + body)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Telegram:
    #: They point etld and requests at the fake, and make them trust it.
    variables: dict[str, str]
    #: The body of each call.
    received: SimpleQueue[bytes]


@contextmanager
def telegram(folder: Path) -> Iterator[Telegram]:
    """A Bot API that accepts everything. It speaks TLS, which is part of what a send costs."""
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=fake -addext subjectAltName=IP:127.0.0.1"
    files = ["-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    received = SimpleQueue[bytes]()

    def accept(_: str, body: bytes) -> bytes:
        received.put(body)
        return b'{"ok": true, "result": {"message_id": 1}}'

    with serve(accept, tls) as url:
        bot = {"TELEGRAM_API_URL": url, "TELEGRAM_BOT_TOKEN": "1:benchmark", "TELEGRAM_CHAT_ID": "1"}
        yield Telegram(bot | {"SSL_CERT_FILE": certificate, "REQUESTS_CA_BUNDLE": certificate}, received)
