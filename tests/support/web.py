"""A web server of the test's own on loopback, and certificates for servers."""

import base64
import re
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fedprompt.broker.provisioning.certificates import for_broker, new_authority


class Certificates:
    """An authority, and a certificate and key that it gave to `host`, as files."""

    def __init__(self, folder, host="127.0.0.1"):
        folder.mkdir()
        authority = new_authority(folder.name)
        server = for_broker(authority, [host])
        self.authority = folder / "authority.pem"
        self.own = folder / "own.pem"
        self.key = folder / "key.pem"
        self.authority.write_bytes(authority.certificate_pem)
        self.own.write_bytes(server.certificate_pem)
        self.key.write_bytes(server.key_pem)


class Request(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        route = self.server.routes.get(self.path)
        with suppress(OSError):
            if route is None:
                self.send_error(404)
            elif isinstance(route, bytes):
                self.send_file(route)
            else:
                route(self)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    @property
    def basic_login(self):
        scheme, _, text = self.headers.get("Authorization", "").partition(" ")
        return base64.b64decode(text).decode() if scheme == "Basic" else None

    def answer(self, status=200, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def send_file(self, data, at_most=None):
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        rest = data[int(wanted[1]) :] if wanted else data
        self.answer(206 if wanted else 200, rest[:at_most], Content_Length=len(rest))

    def log_message(self, *_):
        pass


class WebServer(ThreadingHTTPServer):
    """`routes` has, for each path, a file's bytes or a function that answers the request."""

    def __init__(self, routes, certificates=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.routes = routes
        self.requests = []
        self.closing = threading.Event()
        self.url = f"{'https' if certificates else 'http'}://127.0.0.1:{self.server_port}"
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.own, certificates.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that distrusts us hangs up."""


def behind_login(login, data):
    def route(request):
        if request.basic_login == login:
            request.send_file(data)
        else:
            request.answer(401, WWW_Authenticate='Basic realm="camera"', Content_Length=0)

    return route


def redirect_to(url):
    return lambda request: request.answer(302, Location=url, Content_Length=0)


def mjpeg(newest_jpeg, pause_s=0.1):
    """A camera, which hangs up once `newest_jpeg` gives None."""

    def route(request):
        request.answer(Content_Type="multipart/x-mixed-replace; boundary=next")
        while (jpeg := newest_jpeg()) and not request.server.closing.wait(pause_s):
            request.wfile.write(b"--next\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % jpeg)

    return route
