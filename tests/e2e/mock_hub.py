"""A model hub on the loopback interface, with a second server as its content network, and faults on request."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "owner/model"
PAGE = 3


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        self.server.answer(self)

    def do_HEAD(self):
        self.do_GET()


class Server(ThreadingHTTPServer):
    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class MockHub:
    def __init__(self):
        self.files = {}
        self.token = None  # If set, the repository is private.
        self.status = None  # If set, the hub answers everything with it.
        self.honour_ranges = True
        self.cuts = []  # Each of the next large transfers ends after this many bytes.
        self.tamper = lambda data: data  # What a large file becomes on its way.
        self.api = Server(self.answer_api)
        self.cdn = Server(self.answer_cdn)

    def stop(self):
        self.api.stop()
        self.cdn.stop()

    @property
    def commit(self):
        return git_sha1(repr(sorted((path, git_sha1(data)) for path, data in self.files.items())).encode())

    @property
    def transfers(self):
        """The path and Range header of each request for a large file's bytes."""
        return [(unquote(path[1:]), headers["Range"]) for verb, path, headers in self.cdn.requests if verb == "GET"]

    def entry(self, path):
        data = self.files[path]
        entry = {"type": "file", "path": path, "size": len(data), "oid": git_sha1(data)}
        if is_large(path):
            entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
        return entry

    def answer_api(self, request):
        url = urlsplit(request.path)
        if self.status:
            request.reply(self.status, b"<html>Sorry</html>")
        elif REPO not in url.path or (self.token and request.headers["Authorization"] != f"Bearer {self.token}"):
            request.reply(401)
        elif url.path.startswith(f"/api/models/{REPO}/tree/"):
            first = int(parse_qs(url.query).get("cursor", [0])[0])
            entries = [{"type": "directory", "path": "docs", "oid": "0" * 40}, *map(self.entry, sorted(self.files))]
            link = {"Link": f'<{self.api.url}{url.path}?cursor={first + PAGE}>; rel="next"'}
            page = json.dumps(entries[first : first + PAGE]).encode()
            request.reply(200, page, link if first + PAGE < len(entries) else None)
        elif url.path.startswith("/api/models/"):
            request.reply(200, json.dumps({"id": REPO, "sha": self.commit}).encode())
        else:
            self.answer_file(request, unquote(url.path.split("/", 5)[5]))

    def answer_file(self, request, path):
        entry = self.entry(path)
        headers = {"X-Repo-Commit": self.commit}
        if is_large(path):
            headers |= {"X-Linked-Etag": f'"{entry["lfs"]["oid"]}"', "X-Linked-Size": entry["size"]}
            request.reply(302, headers={**headers, "Location": f"{self.cdn.url}/{quote(path)}"})
        else:
            request.reply(200, self.files[path], {**headers, "ETag": f'"{entry["oid"]}"'})

    def answer_cdn(self, request):
        path = unquote(request.path[1:])
        data = self.tamper(self.files[path])
        cut = self.cuts.pop(0) if self.cuts else None
        if request.headers["Range"] and self.honour_ranges:
            first = int(request.headers["Range"].removeprefix("bytes=").rstrip("-"))
            request.reply(206, data[first:], {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}, cut)
        else:
            headers = {"X-Repo-Commit": self.commit, "ETag": f'"{self.entry(path)["lfs"]["oid"]}"'}
            request.reply(200, data, headers, cut)
