"""Where a queue keeps things."""

import os

from tsq.core.errors import TsqError
from tsq.linux import abi

MAX_SETTINGS_BYTES = 1 << 20


def _xdg(variable: str, fallback: str) -> str:
    return os.environ.get(variable) or os.path.expanduser(fallback)


def config_root() -> str:
    return _xdg("XDG_CONFIG_HOME", "~/.config")


def state_root() -> str:
    return os.path.join(_xdg("XDG_STATE_HOME", "~/.local/state"), "tsq")


def default_home() -> str:
    """Return this host's queue. Hosts that share a home directory do not share their GPUs."""
    return os.path.join(state_root(), os.uname().nodename)


def settings_path() -> str:
    return os.path.abspath(_xdg("TSQ_CONFIG", os.path.join(config_root(), "tsq/config.toml")))


def site_settings_path() -> str:
    return os.path.abspath(os.environ.get("TSQ_SITE_CONFIG") or "/etc/tsq/config.toml")


def lease_directory() -> str:
    # Not /run/lock, which only root may write on some systems, nor /dev/shm, which logout empties.
    return os.path.abspath(os.environ.get("TSQ_LEASE_DIR") or "/var/tmp/tsq-leases")


def read_settings_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_SETTINGS_BYTES + 1)
        if len(content) > MAX_SETTINGS_BYTES:
            raise TsqError(f"{path} is over the limit of 1M for settings")
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise TsqError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise TsqError(f"cannot read the settings in {path}: {error.strerror}") from None


class Home:
    """One queue's directory."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = os.path.abspath(path or _xdg("TSQ_HOME", default_home()))
        self.index = f"{self.path}/index.db"
        self.jobs = f"{self.path}/jobs"
        self.contexts = f"{self.path}/contexts"
        self.calls = f"{self.path}/calls"
        self.snapshots = f"{self.path}/snapshots"
        self.received = f"{self.path}/received"  # The files of snapshots from other machines.
        self.waiters = f"{self.path}/waiters"
        self.seconds = f"{self.path}/seconds"  # Those that Hydra runs have claimed.
        self.claims = f"{self.path}/claims"  # On the files that running jobs write.
        self.unanswered = f"{self.path}/unanswered"
        self.daemon_lock = f"{self.path}/daemon.lock"
        self.daemon_log = f"{self.path}/daemon.log"
        self.stop_marker = f"{self.path}/stopped"
        self.service_marker = f"{self.path}/service"
        self.slurm_marker = f"{self.path}/uses-slurm"

    def __reduce__(self) -> tuple[type["Home"], tuple[str]]:
        # A queued call may hold a pickled queue, and a later tsq may keep more places than this.
        return Home, (self.path,)

    def create(self) -> None:
        try:
            os.makedirs(self.path, mode=0o700, exist_ok=True)
            status = os.stat(self.path)
            if status.st_uid != os.geteuid():
                raise TsqError(f"{self.path} is another user's; set TSQ_HOME to one of your own")
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise PermissionError(0, "Permission denied")
            # One that holds other things, as with TSQ_HOME=~, is not tsq's to close off.
            if status.st_mode & 0o077 and not os.listdir(self.path):
                os.chmod(self.path, 0o700)
            elif status.st_mode & 0o002:
                raise TsqError(f"anyone may write to {self.path}; set TSQ_HOME to a new directory")
        except OSError as error:
            raise TsqError(
                f"cannot write the queue's directory {self.path}: {error.strerror}; "
                "mend that, or set TSQ_HOME"
            ) from None

    def job(self, number: int) -> str:
        return f"{self.jobs}/{number}"

    def socket(self, directory_descriptor: int) -> str:
        """A socket's path is limited to 108 bytes, so reach it through the open directory."""
        return f"/proc/self/fd/{directory_descriptor}/daemon.sock"

    def open_directory(self) -> int:
        return os.open(self.path, abi.O_PATH | os.O_DIRECTORY)
