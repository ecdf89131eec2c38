"""nginx in front of the scripted server, so that clients pay for TLS and for loading a full bundle of authorities."""

import shutil
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import trustme

NGINX_CONFIG = """\
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    client_max_body_size 64m;
    client_body_buffer_size 4m;
    keepalive_requests 100000;
    map $http_upgrade $connection_header {{ default upgrade; "" ""; }}
    upstream scripted {{ server 127.0.0.1:{upstream}; keepalive 512; }}
    server {{
        listen 127.0.0.1:{port} ssl backlog=1024;
        ssl_protocols TLSv1.3;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        location / {{
            proxy_pass http://scripted;
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $connection_header;
            proxy_buffering off;
        }}
    }}
}}
"""


def write_certificates(folder):
    """Return the path of the machine's own authorities with ours added."""
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    system = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt").read_bytes()
    assert system.count(b"BEGIN CERTIFICATE") > 100, "this is not a full bundle"
    (folder / "bundle.pem").write_bytes(system + authority.cert_pem.bytes())
    return folder / "bundle.pem"


@contextmanager
def nginx(folder, upstream):
    """Yields the port on which it serves `upstream` over TLS."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "The benchmark needs nginx. On Debian: apt install nginx-light"
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, upstream=upstream))
    with subprocess.Popen([program, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, "nginx did not start"
                time.sleep(0.05)
            yield port
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
