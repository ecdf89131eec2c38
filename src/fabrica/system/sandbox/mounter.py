"""Hides many paths in a sandbox. Bubblewrap rereads the mount table for each one, so a thousand take it seconds.

This file is run as a script, with nothing but the standard library: `mounter.py PLAN_FD BUBBLEWRAP...`. It becomes
bubblewrap, and leaves a child behind. The sandbox's first program is `GATE`, which waits. The child joins its mount
namespace, makes the mounts, and only then lets it go on. The command itself never has the right to mount.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

GATE = ("/bin/sh", "-c", 'echo >&9 && read -r _ <&9 && exec "$@" 9>&-; exit 125', "sh")
_GATE_DESCRIPTOR = 9
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_NS_GET_USERNS = 0xB701
_SEALED = 0b1111  # read-only, nosuid, nodev, noexec
_REMOUNT, _BIND, _RECURSIVE = 0x20, 0x1000, 0x4000
_DETACH = 2
_COPY = b"/proc"  # a folder that every sandbox has, and that no plan names


def _main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        plan = file.read().split(b"\0")
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    if os.fork():
        os.dup2(theirs.fileno(), _GATE_DESCRIPTOR)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execv(sys.argv[2], sys.argv[2:])
    theirs.close()
    _, credentials, _, _ = ours.recvmsg(1, socket.CMSG_SPACE(struct.calcsize("3i")))
    if credentials:  # else bubblewrap has failed, and has said why
        libc = ctypes.CDLL(None, use_errno=True)
        _join(libc, struct.unpack("3i", credentials[0][2])[0])
        _mount(libc, plan)
        ours.send(b"\n")


def _join(libc: ctypes.CDLL, process: int) -> None:
    mounts = os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        _check(libc.setns(owner, _CLONE_NEWUSER))
    _check(libc.setns(mounts, _CLONE_NEWNS))


def _mount(libc: ctypes.CDLL, plan: list[bytes]) -> None:
    """Each step is a letter and a path: `p` pins a folder in its place, `d` hides a folder and `f` a file.

    For each pin the kernel looks through all the mounts on its source. So the source is a copy that gains none.
    """
    _check(libc.mount(b"/", _COPY, None, _BIND | _RECURSIVE, None))
    closed_file = None
    for step in plan:
        kind, path = step[:1], step[1:]
        if kind == b"p":
            _check(libc.mount(_COPY + path, path, None, _BIND | _RECURSIVE, None))
        elif kind == b"d":
            _check(libc.mount(b"tmpfs", path, b"tmpfs", _SEALED, b"mode=755"))
        elif closed_file:
            _check(libc.mount(closed_file, path, None, _BIND, None))
        else:  # a device on a mount without devices cannot be opened
            _check(libc.mount(b"/dev/null", path, None, _BIND, None))
            _check(libc.mount(None, path, None, _REMOUNT | _BIND | _SEALED, None))
            closed_file = path
    _check(libc.umount2(_COPY, _DETACH))


def _check(status: int) -> None:
    if status:
        sys.exit(f"The withheld files could not be hidden: {os.strerror(ctypes.get_errno())}.")


if __name__ == "__main__":
    _main()
