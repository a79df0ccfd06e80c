"""Servers on loopback: a web server that misbehaves on demand, a mock of GCS, and rclone's S3."""

import collections
import contextlib
import html
import http.server
import json
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.parse

KEY, SECRET = "made-up-key", "made-up-secret"

Served = collections.namedtuple("Served", "path span size")


class WebServer(http.server.ThreadingHTTPServer):
    """Serves a folder. Without signatures, S3's `GetObject` is the same request.

    Attributes:
        fault: Called for each request; gives None, a status, "cut", "drop", "stall" or "shift".
        ranges: "heeded", "ignored", or "chunked" or "unsized" for ignored with no length.
        adds_slashes: False serves a folder under its bare name, and links to it so, like aiohttp.
        required: A query or an Authorization header, without which it answers 403.
        served: The replies that held a file's bytes.
    """

    request_queue_size = 256

    def __init__(self, root, handler=None, tls=None):
        super().__init__(("127.0.0.1", 0), handler or _WebHandler)
        self.root = root
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.delay = 0.0
        self.fault = lambda: None
        self.ranges = "heeded"
        self.lists_folders = self.gives_tags = self.adds_slashes = True
        self.required = None
        self.lock = threading.Lock()
        self.active = 0
        self.reset_counts()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def reset_counts(self):
        self.served, self.requests, self.most_active = [], 0, 0

    def fail_with(self, *faults):
        """The next requests meet these faults, one each."""
        pending = iter(faults)
        self.fault = lambda: next(pending, None)

    @property
    def bytes_served(self):
        return sum(reply.size for reply in self.served)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class _WebHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        with server.lock:
            server.requests += 1
            server.active += 1
            server.most_active = max(server.most_active, server.active)
            self.fault = server.fault()
        time.sleep(1.0 if self.fault == "stall" else server.delay)
        with server.lock:
            server.active -= 1
        path, _, query = self.path.partition("?")
        if self.fault in ("drop", "stall"):
            self.close_connection = True
        elif isinstance(self.fault, int):
            # As real servers do, it quotes the request, signature and all.
            self.send(self.fault, f"Failed: {self.path} {self.headers}".encode())
        elif server.required not in (None, query, self.headers["Authorization"]):
            self.send(403, f"Refused: {self.path}".encode())
        else:
            self.answer(urllib.parse.unquote(path), query)

    def answer(self, name, query):
        path = self.server.root / name.lstrip("/")
        if path.is_file() and not name.endswith("/"):
            self.send_file(path)
        elif not (path.is_dir() and self.server.lists_folders):
            self.send(404)
        elif not self.server.adds_slashes:
            page = "".join(
                f'<a href="{urllib.parse.quote(name.rstrip("/") + "/" + inner.name)}">'
                f"{html.escape(inner.name)}{'/' * inner.is_dir()}</a>"
                for inner in path.iterdir()
            )
            self.send(200, page.encode(), {"Content-Type": "text/html"})
        elif not name.endswith("/"):
            self.send(301, headers={"Location": f"{urllib.parse.quote(name)}/"})
        else:
            names = [inner.name + "/" * inner.is_dir() for inner in path.iterdir()]
            links = ["../", "?C=N;O=D", "/", *map(urllib.parse.quote, names)]
            page = "".join(f'<a href="{html.escape(link)}">link</a>' for link in links)
            self.send(200, page.encode(), {"Content-Type": "text/html; charset=utf-8"})

    def send_file(self, path):
        status = path.stat()
        size, headers = status.st_size, {}
        if self.server.gives_tags:
            headers["ETag"] = f'"{status.st_mtime_ns}"'
        start, stop, code = 0, size, 200
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and self.server.ranges == "heeded":
            start = int(asked[1]) + (self.fault == "shift")
            stop, code = min(int(asked[2]) + 1, size), 206
            if start >= size:
                self.send(416, headers={"Content-Range": f"bytes */{size}"})
                return
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        with path.open("rb") as file:
            file.seek(start)
            body = file.read(stop - start)
        self.server.served.append(Served(path, (start, stop), len(body)))
        self.send(code, body, headers)

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if self.server.ranges == "chunked":
            self.send_header("Transfer-Encoding", "chunked")
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        elif self.server.ranges == "unsized":
            self.close_connection = True
        else:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.fault == "cut":
            body, self.close_connection = body[: len(body) // 2], True
        self.wfile.write(body)


class GoogleHandler(_WebHandler):
    """The part of Cloud Storage's JSON interface that reads, with a folder for each bucket."""

    def answer(self, name, query):
        route = re.fullmatch(r"(/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)", name)
        is_download, bucket, has_objects, key = route.groups()
        root = self.server.root / bucket
        if key and (root / key).is_file():
            if is_download:
                self.send_file(root / key)
            else:
                self.send_json(self.described(root, root / key))
        elif key or not root.is_dir():
            self.send(404)
        elif not has_objects:
            self.send_json({"kind": "storage#bucket", "name": bucket})
        else:
            folder = root / urllib.parse.parse_qs(query).get("prefix", [""])[0]
            inside = sorted(folder.iterdir()) if folder.is_dir() else []
            items = [self.described(root, path) for path in inside if path.is_file()]
            prefixes = [f"{path.relative_to(root)}/" for path in inside if path.is_dir()]
            self.send_json({"kind": "storage#objects", "items": items, "prefixes": prefixes})

    def described(self, root, path):
        status, name = path.stat(), str(path.relative_to(root))
        facts = {"size": str(status.st_size), "generation": str(status.st_mtime_ns)}
        return {"kind": "storage#object", "bucket": root.name, "name": name, **facts}

    def send_json(self, value):
        self.send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


def s3_options(endpoint, secret=SECRET):
    """Storage options with nothing left for botocore to look up."""
    region = {"region_name": "us-east-1"}
    return {"key": KEY, "secret": secret, "endpoint_url": endpoint, "client_kwargs": region}


@contextlib.contextmanager
def rclone(protocol, root, *flags):
    """`rclone serve s3` or `http` on a folder, whose sub-folders are buckets. Gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = ["rclone", "serve", protocol, str(root), "--addr", f"127.0.0.1:{port}", *flags]
    command += ["--read-only", "--config", "", "--log-level", "EMERGENCY"]
    if protocol == "s3":
        command += ["--auth-key", f"{KEY},{SECRET}"]
    with subprocess.Popen(command) as process:
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    raise RuntimeError(f"rclone serve {protocol} ended with {process.returncode}.")
                time.sleep(0.02)
            yield port
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
