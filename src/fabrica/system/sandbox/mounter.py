"""Makes the mounts that bubblewrap cannot, then becomes bubblewrap.

This file is run as a script, with nothing but the standard library: `mounter.py PLAN_FD BUBBLEWRAP...`. The plan has:

- `owner`: the process that started this one. If it has been killed meanwhile, the command does not start.
- `namespaces`: an enclosure's, which it joins first.
- `layers`: folders to cover with an overlay there. It outlives this command, which bubblewrap's own would not.
- `steps`: many paths to hide. Bubblewrap rereads the mount table for each one, so a thousand take it seconds. The
  sandbox's first program is then `GATE`, which waits while a child of this script joins it and makes the mounts.

The command itself never has the right to mount.
"""

import ctypes
import fcntl
import marshal
import os
import struct
import sys

GATE = ("/bin/sh", "-c", 'echo >&9 && read -r _ <&9 && exec "$@" 9>&-; exit 125', "sh")
MERGED = "merged"  # in a layer's storage: the real folder with the writes on top
_GATE_DESCRIPTOR = 9
_NS_GET_USERNS = 0xB701
_SEALED = 0b1111  # read-only, nosuid, nodev, noexec
_REMOUNT, _BIND, _RECURSIVE = 0x20, 0x1000, 0x4000
_DETACH = 2
_SET_PARENT_DEATH_SIGNAL = 1
_SIGKILL, _SIGPIPE, _SIGXFSZ = 9, 13, 25  # importing `signal` would double the time of this script
_COPY = b"/proc"  # a folder that every sandbox has, and that no plan names
_OVERLAY = b"lowerdir=real,upperdir=writes/upper,workdir=writes/work,userxattr,volatile"

_libc = ctypes.CDLL(None, use_errno=True)


def _main() -> None:
    descriptor = int(sys.argv[1])
    with open(descriptor, "rb", closefd=False) as file:
        plan = marshal.load(file)
    for namespace in plan["namespaces"]:
        _check(_libc.setns(namespace, 0))
        os.close(namespace)
    command = sys.argv[2:]
    for storage, real, is_cache in plan["layers"]:
        # Where the system allows no overlay, a cache starts empty and any other folder is read-only.
        if not _prepare_layer(storage, real) and not is_cache:
            source = command.index(f"{storage}/{MERGED}")
            command[source - 1 : source + 1] = ["--ro-bind", real]
    os.chdir("/")
    if plan["steps"]:
        _hide_later(plan["steps"])
    for number in (_SIGPIPE, _SIGXFSZ):  # Python ignores these, and the command would inherit that
        _libc.signal(number, None)
    _libc.prctl(_SET_PARENT_DEATH_SIGNAL, _SIGKILL)  # bubblewrap asks for this too, but misses an earlier death
    if os.getppid() != plan["owner"]:
        sys.exit("The program that started it has ended.")
    os.execv(command[0], _with_options_in(descriptor, command))


def _with_options_in(descriptor: int, command: list[str]) -> list[str]:
    """Move bubblewrap's options to this file. Else `ps` in the sandbox would give a model kilobytes of them."""
    end = command.index("--")
    os.ftruncate(descriptor, 0)
    os.pwrite(descriptor, os.fsencode("\0".join([*command[1:end], ""])), 0)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return [command[0], "--args", str(descriptor), *command[end:]]


def _prepare_layer(storage: str, real: str) -> bool:
    """Mount the overlay if this is its first use. Return whether it is there."""
    os.chdir(storage)
    with open("lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.ismount(MERGED):
            _libc.mount(None, MERGED.encode(), None, _REMOUNT, None)  # so that what the user has added since shows
            return True
        if os.path.lexists("real"):  # it has been tried
            return False
        os.makedirs(MERGED, exist_ok=True)
        os.symlink(real, "real")  # so that no comma or colon of the path gets into the options
        if _mount_overlay():
            return True
        _libc.mount(b"tmpfs", b"writes", b"tmpfs", 0, None)  # Docker's own file system cannot hold the writes
        return _mount_overlay()


def _mount_overlay() -> bool:
    os.makedirs("writes/upper", exist_ok=True)
    os.makedirs("writes/work", exist_ok=True)
    return not _libc.mount(b"overlay", MERGED.encode(), b"overlay", 0, _OVERLAY)


def _hide_later(steps: list[bytes]) -> None:
    """Leave a child behind that waits for `GATE`."""
    import socket

    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    if os.fork():
        os.dup2(theirs.detach(), _GATE_DESCRIPTOR)
        os.set_inheritable(_GATE_DESCRIPTOR, True)
        return
    theirs.close()
    _, credentials, _, _ = ours.recvmsg(1, socket.CMSG_SPACE(struct.calcsize("3i")))
    if credentials:  # else bubblewrap has failed, and has said why
        _join(struct.unpack("3i", credentials[0][2])[0])
        _hide(steps)
        ours.send(b"\n")
    sys.exit()


def _join(process: int) -> None:
    mounts = os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        _check(_libc.setns(owner, 0))
    _check(_libc.setns(mounts, 0))


def _hide(steps: list[bytes]) -> None:
    """Each step is a letter and a path: `p` pins a folder in its place, `d` hides a folder and `f` a file.

    For each pin the kernel looks through all the mounts on its source. So the source is a copy that gains none.
    """
    _check(_libc.mount(b"/", _COPY, None, _BIND | _RECURSIVE, None))
    closed_file = None
    for step in steps:
        kind, path = step[:1], step[1:]
        if kind == b"p":
            _check(_libc.mount(_COPY + path, path, None, _BIND | _RECURSIVE, None))
        elif kind == b"d":
            _check(_libc.mount(b"tmpfs", path, b"tmpfs", _SEALED, b"mode=755"))
        elif closed_file:
            _check(_libc.mount(closed_file, path, None, _BIND, None))
        else:  # a device on a mount without devices cannot be opened
            _check(_libc.mount(b"/dev/null", path, None, _BIND, None))
            _check(_libc.mount(None, path, None, _REMOUNT | _BIND | _SEALED, None))
            closed_file = path
    _check(_libc.umount2(_COPY, _DETACH))


def _check(status: int) -> None:
    if status:
        sys.exit(f"Its mounts could not be made: {os.strerror(ctypes.get_errno())}.")


if __name__ == "__main__":
    _main()
