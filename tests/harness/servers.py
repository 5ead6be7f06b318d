"""Real databases and brokers for connectors to reach, each on a private port and socket."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reach_project import home
from reach_project.server.embedded import programs, services
from reach_project.server.embedded.child import Service, spawn
from registry.actions import set_secret
from registry.models import Capability, Connector
from tests.harness import TESTER, free_port, scratch
from tests.harness.requirements import PATH, require_program
from tests.harness.world import ANYTHING

PASSWORD = "pa55/w@rd:é"


@cache
def certificate():
    """A self-signed certificate for the name localhost alone, and its key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    now, day = datetime.now(UTC), timedelta(days=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
        .add_extension(x509.BasicConstraints(True, None), True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return signed.public_bytes(pem).decode(), private.decode()


def write_certificate(folder):
    paths = folder / "server.crt", folder / "server.key"
    for path, pem in zip(paths, certificate(), strict=True):
        path.write_text(pem)
        path.chmod(0o600)
        os.chown(path, folder.stat().st_uid, folder.stat().st_gid)
    return paths


class Listening(Service):
    def __init__(self, folder):
        super().__init__(folder)
        self.port, self.tls_port = free_port(), free_port()

    def run(self, *command, **options):
        with self.log_path.open("a") as log:
            return spawn(list(map(str, command)), stdout=log, stderr=log, **options)

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Postgres(services.Postgres):
    """The embedded one, opened to loopback for users with a password."""

    def __init__(self, folder):
        super().__init__(folder)
        self.port = free_port()

    def launch(self, lock):
        self.create()
        write_certificate(self.data)
        (self.data / "pg_hba.conf").write_text(
            "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        opened = ["--listen_addresses=127.0.0.1", f"--port={self.port}", "--ssl=on", "--fsync=off"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(services, "POSTGRES_OPTIONS", services.POSTGRES_OPTIONS + opened)
            return super().launch(lock)


class MariaDb(Listening):
    name = "mariadb"
    stop_signal = signal.SIGKILL

    def launch(self, lock):
        server, data = require_program("mariadbd"), self.home / "data"
        data.mkdir()
        crt, key = write_certificate(self.home)
        options = ["--no-defaults", f"--datadir={data}", "--innodb-log-file-size=4M"]
        options += ["--user=root"] * (os.geteuid() == 0)
        subprocess.run(
            [require_program("mariadb-install-db"), *options, "--skip-test-db"],
            check=True,
            capture_output=True,
        )
        (setup := self.home / "setup.sql").write_text(
            "CREATE DATABASE shop CHARACTER SET utf8mb4;\nSET NAMES utf8mb4;\n"
            f"GRANT ALL ON *.* TO shop@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        options += [f"--init-file={setup}", f"--ssl-cert={crt}", f"--ssl-key={key}"]
        options += [f"--port={self.port}", f"--socket={self.home}/socket", "--skip-name-resolve"]
        return self.run(server, *options, "--bind-address=127.0.0.1")


class Redis(Listening):
    name = "redis"

    def launch(self, lock):
        crt, key = write_certificate(self.home)
        return self.run(
            *(programs.redis_server(), "--bind", "127.0.0.1", "--port", self.port, "--save", ""),
            *("--tls-port", self.tls_port, "--tls-auth-clients", "no"),
            *("--tls-cert-file", crt, "--tls-key-file", key, "--requirepass", PASSWORD),
            cwd=self.home,
        )


class RabbitMq(Listening):
    """With its own port mapper, which would otherwise outlive it as a daemon."""

    name = "rabbitmq"
    password = "rabbit-pa55"
    stop_signal = signal.SIGKILL

    def launch(self, lock):
        # Debian's own wrapper on the PATH runs the system's node.
        server = require_program("rabbitmq-server", "/usr/lib/rabbitmq/bin/rabbitmq-server")
        crt, key = write_certificate(self.home)
        (self.home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"listeners.ssl.1 = 127.0.0.1:{self.tls_port}\n"
            f"ssl_options.certfile = {crt}\nssl_options.keyfile = {key}\n"
            f"default_user = shop\ndefault_pass = {self.password}\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        (self.home / "plugins").write_text("[].")
        env = {
            "PATH": PATH,
            "HOME": self.home,
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": free_port(),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "reach@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": self.home / "none",
            "RABBITMQ_CONFIG_FILE": self.home / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.home / "plugins",
            "RABBITMQ_MNESIA_BASE": self.home / "data",
            "RABBITMQ_LOG_BASE": self.home / "logs",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        env = {name: str(value) for name, value in env.items()}
        return self.run("/bin/sh", "-c", 'epmd & exec "$0"', server, env=env, cwd=self.home)


@cache
def ready(kind):
    """This process's one server of this kind."""
    folder = Path(tempfile.mkdtemp(dir=scratch.folder()))
    for made in folder, home.run_folder(folder):
        atexit.register(shutil.rmtree, made, ignore_errors=True)
    server = kind(folder)
    atexit.register(server.stop)
    server.start()
    return server


class Relay:
    """A TCP proxy to a loopback port, which can drop its connections."""

    def __init__(self, port):
        # Once the client has sent these bytes, the server gets them and the client no answer.
        self.cut_after = None
        self._target, self._open = port, []
        self._listener = scratch.listener()
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._open:
            _hang_up(self._open.pop())

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self._target))
                self._open += client, server
                for ends in (client, server, True), (server, client, False):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink, from_client):
        with suppress(OSError):
            while data := source.recv(65536):
                last = from_client and self.cut_after and self.cut_after in data
                if last:
                    self.cut_after = None
                    _hang_up(source)
                sink.sendall(data)
                if last:
                    return
            sink.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self.cut()


def _hang_up(line):
    with suppress(OSError), line:
        line.shutdown(socket.SHUT_RDWR)


def connect(world, kind, password=None, **keys):
    """Make the world's connector one of this type."""
    keys |= {"password": {"secret": world.name}} if password else {}
    connector = world.declare(Connector, name=world.name, type=kind, **keys)
    if password:
        set_secret(world.name, password, [connector], actor=TESTER)
    return connector


def capability(world, name="it", **keys):
    entry = {"connector": world.name, "input_schema": ANYTHING, "retry": {"backoff_base_ms": 1}}
    return world.declare(Capability, name=f"{world.name}.{name}", **entry | keys).name
