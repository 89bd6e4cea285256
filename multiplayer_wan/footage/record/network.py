"""Keeps the engines off the network. They listen on every interface, and have no option not to."""

import shutil
import socket
import struct
import subprocess

from multiplayer_wan.errors import MpwanError

# The first works without privileges; the second where root may not make user namespaces, as in some containers.
NAMESPACE_COMMANDS = (("unshare", "--map-root-user", "--net"), ("unshare", "--net"))
SET_INTERFACE_FLAGS, INTERFACE_UP = 0x8914, 1


def isolation_command(allow_open_port: bool) -> tuple[str, ...]:
    """What to put before a command to give it a network of its own. It is empty only if that is allowed."""
    for command in NAMESPACE_COMMANDS if shutil.which("unshare") else ():
        if subprocess.run([*command, "true"], capture_output=True, check=False).returncode == 0:
            return command
    if not allow_open_port:
        raise MpwanError(
            "the game engine listens for UDP on every network interface, and this system offers no network namespace "
            "to confine it (`unshare --map-root-user --net true` fails). Behind a firewall that you trust, pass "
            "--allow-open-port to record anyway"
        )
    return ()


def bring_up_loopback() -> None:
    """A new namespace's one interface starts switched off."""
    import fcntl

    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", INTERFACE_UP))
