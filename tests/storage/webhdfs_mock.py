"""A WebHDFS server on loopback over a local directory, with the semantics of a NameNode or of HttpFS."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class WebHdfsMock:
    directory: Path
    is_httpfs: bool
    """HttpFS ignores `renameoptions` and `createparent`, and reports a failed rename only in the response body."""
    uri: str = ""
    forced_responses: dict = field(default_factory=dict)
    """The (status, body) to return for an operation, instead of executing it."""

    def execute(self, path, parameters, body):
        target = self.directory / path.lstrip("/")
        match parameters["op"]:
            case operation if operation in self.forced_responses:
                return self.forced_responses[operation]
            case "RENAME":
                return self._rename(target, self.directory / parameters["destination"].lstrip("/"))
            case "CREATE":
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(body)
                return 201, b""
            case "MKDIRS":
                target.mkdir(parents=True, exist_ok=True)
                return 200, {"boolean": True}
            case "DELETE":
                existed = target.exists()
                target.unlink(missing_ok=True)
                return 200, {"boolean": existed}
            case _ if not target.exists():
                return create_exception_response("FileNotFoundException", f"File does not exist: {path}")
            case "OPEN":
                return 200, target.read_bytes()
            case "GETFILESTATUS":
                file_type = "DIRECTORY" if target.is_dir() else "FILE"
                return 200, {"FileStatus": {"length": target.stat().st_size, "modificationTime": 0, "type": file_type}}

    def _rename(self, source, destination):
        if self.is_httpfs:
            destination = destination / source.name if destination.is_dir() else destination
            is_possible = source.exists() and destination.parent.exists() and not destination.exists()
            if is_possible:
                source.rename(destination)
            return 200, {"boolean": is_possible}
        if not source.exists():
            return create_exception_response("FileNotFoundException", f"rename source {source} is not found.")
        source.rename(destination)
        return 200, b""


def create_exception_response(exception, message):
    return 403, {"RemoteException": {"exception": exception, "message": message}}


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        parameters, headers = dict(parse_qsl(url.query)), {}
        if (
            parameters["op"] == "CREATE"
            and "data" not in parameters
            and "CREATE" not in self.server.mock.forced_responses
        ):
            status, body = 307, b""
            headers["Location"] = f"http://{self.headers['Host']}{self.path}&data=true"
        else:
            path = unquote(url.path).removeprefix("/webhdfs/v1")
            status, body = self.server.mock.execute(path, parameters, self._read_chunked_body())
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_DELETE = do_GET

    def _read_chunked_body(self):
        body = b""
        while self.headers["Transfer-Encoding"]:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        return body

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve_webhdfs(directory, *, is_httpfs):
    with HTTPServer(("127.0.0.1", 0), _RequestHandler) as server:
        server.mock = WebHdfsMock(directory, is_httpfs, f"webhdfs://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.mock
        finally:
            server.shutdown()
