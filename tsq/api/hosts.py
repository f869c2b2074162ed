"""A queue on another machine, and the ssh command that reaches it."""

import base64
import functools
import os
import shlex
import shutil
import subprocess
import tomllib

from tsq.api.channel import SETUP_FAILED, SILENCE
from tsq.core.errors import TsqError, UsageError
from tsq.core.hosts import SEVERAL, HostSettings, check_name, mapped, parse_hosts
from tsq.home import login_nodes, paths

NOT_INSTALLED = "has no tsq"
_LONGEST_CONTROL_DIRECTORY = 40  # A socket's path has 108 bytes, of which ssh's own name takes 62.

# sshd gives a command neither of the files in which people set up their shell, and `-lic` reads
# both. Whatever those print goes to stderr, and they cannot read the calls, which come on 3.
# A .bashrc that ends in `exec zsh` never runs the line, and then the mark is still there.
_LOG_IN = f"""
echo
exec 3<&0 4>&1 </dev/null >&2
case $SHELL in */bash | */zsh | */fish | */ksh) ;; *) SHELL=bash ;; esac
export TSQ_MARK=$(mktemp)
line='command rm -f "$TSQ_MARK"; eval "$TSQ_SETUP" && exec sh -c "$TSQ_START" <&3 >&4
echo {SETUP_FAILED}'
"$SHELL" -l -i -c "$line"
[ ! -e "$TSQ_MARK" ] || exec "$SHELL" -l -c "$line"
"""
_START = f"""
tsq=$(PATH=$PATH:$HOME/.local/bin; command -v tsq) || {{ echo {NOT_INSTALLED} >&2; exit 127; }}
unset TSQ_START TSQ_MARK TSQ_HOST
exec "$tsq" api --remote 3<&- 4>&-
"""


def configured() -> dict[str, HostSettings]:
    path = paths.settings_path()
    try:
        return parse_hosts(tomllib.loads(paths.read_settings_text(path)).get("hosts", {}))
    except ValueError as error:
        raise TsqError(f"{path}: [hosts]: {error}") from None


def _can_hold_a_socket(directory: str) -> bool:
    is_plain = len(directory) <= _LONGEST_CONTROL_DIRECTORY and set(directory).isdisjoint('%"$')
    return is_plain and os.access(directory, os.W_OK)


class Host:
    """Stands where a `Home` would. With `is_unattended`, ssh never asks for a password."""

    def __init__(self, name: str, *, is_unattended: bool = False) -> None:
        if name in SEVERAL or "," in name:
            raise UsageError(f"a queue is on one host, and {name} is several")
        try:
            self.name = check_name(name)
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.settings = configured().get(name, HostSettings())
        self.is_unattended = is_unattended
        # It is another login node, with this one's home and programs.
        self.is_twin = name == login_nodes.node_with_the_queue()

    def far_path(self, path: str) -> str:
        """Return what an absolute path of this machine is there. It may begin with `~`."""
        pairs = {} if self.is_twin else {"~": "~", **self.settings.paths}
        return mapped(path, {os.path.realpath(os.path.expanduser(k)): v for k, v in pairs.items()})

    @functools.cached_property
    def _sharing(self) -> list[str]:
        """Return the options that share one connection, unless the user's own settings do."""
        asked = subprocess.run([self._ssh, "-G", "--", self.name], capture_output=True)
        places = (os.environ.get("XDG_RUNTIME_DIR", ""), os.path.expanduser("~/.ssh"))
        directory = next(filter(_can_hold_a_socket, places), None)
        if b"\ncontrolpath " in asked.stdout or not directory:
            return []
        path = f'"{directory}/tsq-%C"'
        return ["-oControlMaster=auto", f"-oControlPath={path}", "-oControlPersist=10m"]

    @property
    def _ssh(self) -> str:
        if not (program := shutil.which("ssh")):
            raise TsqError(f"tsq reaches {self.name} through ssh, and there is none on the PATH")
        return program

    def command(self) -> list[str]:
        """Return what runs `tsq api` there, with the user's login environment."""
        variables = {"TSQ_SETUP": self.settings.setup or "true", "TSQ_START": _START}
        exports = "".join(f"export {key}={shlex.quote(each)}\n" for key, each in variables.items())
        # As one plain word, it gets through any shell that the user has there.
        script = base64.b64encode((exports + _LOG_IN).encode()).decode()
        return [
            *(self._ssh, "-T", *self._sharing, *["-oBatchMode=yes"] * self.is_unattended),
            *("-oLogLevel=ERROR", "-oRemoteCommand=none", "-oClearAllForwardings=yes"),
            *(f"-oConnectTimeout={SILENCE - 1}", "-oServerAliveInterval=15"),
            *("--", self.name, f"""sh -c 'eval "$(echo {script} | base64 -d)"'"""),
        ]

    def _tell_the_connection(self, what: str) -> bool:
        argv = [self._ssh, *self._sharing, "-O", what, "--", self.name]
        return not subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode

    def is_connected(self) -> bool:
        return self._tell_the_connection("check")

    def stop_sharing(self) -> None:
        """After a cut, a shared connection would take each new command and never answer."""
        self._tell_the_connection("stop")
