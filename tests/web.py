"""A web server on loopback whose manners can be chosen, and which can pass for the Hugging Face Hub."""

import gzip
import json
import re
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

SIGNATURE = "dummy0signature"
REPOSITORY = "datasets/ann/texts"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        files, target = self.server.files, unquote(self.path)
        self.server.requests.append(target)
        path = target.partition("?")[0]
        if path.startswith("/api/"):
            return self._answer_as_hub(path)
        if path.startswith("/private/") and SIGNATURE not in target:
            return self._send(403, b"")
        path = path.removeprefix(f"/{REPOSITORY}/resolve/main")
        if (content := files.get(target, files.get(path))) is not None:
            return self._send_file(content)
        folder = path.rstrip("/") + "/"
        links = "".join(f'<a href="{name[len(folder) :]}">file</a>' for name in files if name.startswith(folder))
        page = f'<!DOCTYPE html><a href="?C=M">by time</a>{links}'
        return self._send(200 if links else 404, page.encode(), {"Content-Type": "text/html"})

    def _send_file(self, content):
        manner, wanted = self.server.manner, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        headers = {"ETag": f'"{zlib.crc32(content)}"'}
        if manner == "compressed":  # as an object store sends what was stored with this header
            headers["Content-Encoding"] = "gzip"
            content = content if content.startswith(b"\x1f\x8b") else gzip.compress(content, mtime=0)
        if manner in ("no ranges", "no length") or not wanted:
            return self._send(200, content, {} if manner == "no length" else headers)
        start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(content))
        if start >= stop:
            return self._send(416, b"")
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        return self._send(206, content[start:stop], headers)

    def _answer_as_hub(self, path):
        _, is_tree, folder = path.partition("/tree/main")
        entries = {}
        for name, content in self.server.files.items():
            if name.startswith(f"{folder}/"):
                step, is_deeper, _ = name[len(folder) + 1 :].partition("/")
                if is_deeper:
                    entries[f"{folder}/{step}"] = {"type": "directory", "oid": "0"}
                if not is_deeper or "recursive=true" in self.path.lower():
                    entries[name] = {"type": "file", "size": len(content), "oid": str(zlib.crc32(content))}
        if is_tree and not entries:
            return self._send(404, b"{}", {"X-Error-Code": "EntryNotFound"})
        tree = [entry | {"path": name[1:]} for name, entry in entries.items()]
        return self._send(200, json.dumps(tree if is_tree else {"id": "ann/texts"}).encode())

    def _send(self, status, body, headers=None):
        self.send_response(status)
        length = {} if self.server.manner == "no length" else {"Content-Length": str(len(body))}
        for name, value in (length | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class _ArchivingHandler(_Handler):
    """As S3 does for an object in Glacier, it describes a file and refuses its content, with the code `manner`."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.files[self.path])))
        self.end_headers()

    def do_GET(self):
        if self.server.manner is None:  # it has not been archived yet
            return super().do_GET()
        return self._send(403, f"<Error><Code>{self.server.manner}</Code><Message>Refused</Message></Error>".encode())


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def web_server(manner="ranges", is_archive=False):
    """Its `files` map a path, with or without a query, to bytes. Those under /private need SIGNATURE in the query."""
    with _Server(("127.0.0.1", 0), _ArchivingHandler if is_archive else _Handler) as server:
        server.files, server.requests, server.manner = {}, [], manner
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
