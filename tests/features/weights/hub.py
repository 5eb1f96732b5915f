"""A stand-in for Hugging Face on loopback, with commits, gates and Xet storage that refuses."""

import hashlib
import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Hub(ThreadingHTTPServer):
    """Every repository but those in `own` holds the same model. Other paths give `answer`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}
        self.own = {}  # a commit by repository
        self.requests = []
        self.answer = (404, b"", 0)  # the status, the body, and how many promised bytes never come
        self.refusal = None  # the status and Hugging Face's name for it
        self.xet_status = None  # what Xet answers, for as long as `xet_downloads` lasts
        self.xet_downloads = 0

    def publish(self, files, commit=None):
        """Move `main` to a commit of these files, and return its hash."""
        commit = commit or hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.main = commit
        return commit

    def commit_of(self, repository, revision):
        return revision.replace("main", self.own.get(repository, self.main))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        if hub.refusal:
            self.reply(hub.refusal[0], headers={"X-Error-Code": hub.refusal[1]})
        elif found := re.fullmatch(r"/([^/]+/[^/]+)/resolve/(\w+)/(.+)", path):
            self.send_file(*found.groups())
        elif found := re.fullmatch(r"/api/models/([^/]+/[^/]+)/tree/(\w+)", path):
            files = hub.commits[hub.commit_of(*found.groups())]
            listing = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in files]
            self.reply(200, json.dumps(listing).encode())
        elif path == "/xet-token":
            expiry = int(time.time()) + 3600
            headers = {"X-Xet-Cas-Url": f"{hub.url}/cas", "X-Xet-Access-Token": "t"}
            body = {"casUrl": f"{hub.url}/cas", "accessToken": "t", "exp": expiry}
            self.reply(200, json.dumps(body).encode(), headers | {"X-Xet-Token-Expiration": expiry})
        elif path.startswith("/cas"):
            self.reply(hub.xet_status)
        else:
            status, body, missing = hub.answer
            self.reply(status, body, {"Content-Length": len(body) + missing})

    do_HEAD = do_POST = do_GET

    def send_file(self, repository, revision, name):
        hub = self.server
        commit = hub.commit_of(repository, revision)
        content = hub.commits.get(commit, {}).get(name)
        if content is None:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        checksum = hashlib.sha256(content).hexdigest()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{checksum}"'}
        if hub.xet_downloads and self.command == "HEAD":
            hub.xet_downloads -= 1
            headers |= {"X-Xet-Hash": checksum, "X-Xet-Refresh-Route": f"{hub.url}/xet-token"}
        return self.reply(200, content, headers)

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
