"""Where an installation keeps its state, and how its processes find Postgres and Redis."""

import hashlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

from runtime.errors import ConfigError

# On macOS a socket's path has at most 103 bytes, and some clients misread other punctuation in it.
FITS_A_SOCKET = re.compile(r"[\w./-]{1,78}", re.ASCII)


def default_folder(name: str = "agent-reach") -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", name).expanduser()


def demo_folder() -> Path:
    return default_folder("agent-reach-demo")


def folder() -> Path:
    return Path(os.environ.get("REACH_HOME") or default_folder()).expanduser().resolve()


def make_private(path: Path) -> Path:
    """Create a folder that only its owner can enter. One that exists is left as it is."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"Cannot create {path}: {error.strerror}. Set REACH_HOME to a folder you can write to."
        ) from error
    return path


def secret_key() -> str:
    if key := os.environ.get("REACH_SECRET_KEY"):
        return key
    path = folder() / "secret_key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=make_private(path.parent)) as draft:
            print(secrets.token_urlsafe(48), file=draft, flush=True)
            os.fsync(draft.fileno())
            # Linking is atomic and never overwrites, so racing processes agree on one key.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return path.read_text().strip()


@contextmanager
def replacing_secret_key() -> Iterator[str]:
    """Yield a new key that is already on disk. It replaces the old key when the block ends."""
    path, key = folder() / "secret_key.new", secrets.token_urlsafe(48)
    with open(path, "w", opener=partial(os.open, mode=0o600)) as file:
        print(key, file=file, flush=True)
        os.fsync(file.fileno())
    yield key
    path.replace(folder() / "secret_key")


def run_folder(home: Path) -> Path:
    """The folder for an installation's sockets. It is in /tmp if `home` is too long for one."""
    if FITS_A_SOCKET.fullmatch(str(home / "run")):
        return home / "run"
    path = Path("/tmp", f"agent-reach-{hashlib.sha256(bytes(home)).hexdigest()[:16]}")
    with suppress(FileNotFoundError):
        if path.lstat().st_uid != os.geteuid():
            raise ConfigError(
                f"{path} should hold the sockets of {home}, but belongs to another user. "
                "Run as that user, or remove it."
            )
    return path


def postgres_socket_folder(home: Path) -> Path:
    return run_folder(home) / "postgres"


def redis_socket(home: Path) -> Path:
    return run_folder(home) / "redis.sock"


def database_url() -> str:
    if url := os.environ.get("DATABASE_URL"):
        return url
    return f"postgresql://reach@{quote(str(postgres_socket_folder(folder())), safe='')}:5432/reach"


def redis_url() -> str:
    return os.environ.get("REDIS_URL") or f"unix://{redis_socket(folder())}"
