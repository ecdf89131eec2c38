"""`killer.py OPERATION FOLDER`: run the operation on a copy of FOLDER/home for each write that it makes, send it
SIGKILL just before that write, and keep what is left as FOLDER/killed-N."""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from fabrica.router import install_user_config, rollback_user_config


def die_before_write(number):
    writes = itertools.count()

    def audit(event, arguments):
        opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod")
        if (opens_to_write or changes) and next(writes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


def main(operation, folder):
    sys.dont_write_bytecode = True
    os.fsync = lambda _: None  # a kill leaves the page cache alone
    home = folder / "home"
    start = home.rename(folder / "start")
    for number in itertools.count():
        shutil.copytree(start, home)
        if (child := os.fork()) == 0:
            die_before_write(number)
            {"install": install_user_config, "rollback": rollback_user_config}[operation](home)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)
        home.rename(folder / f"killed-{number}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
