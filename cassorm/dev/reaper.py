"""A script that cleans up after a program that died without stopping its cluster.

Usage: reaper.py PARENT_PID [DIRECTORY_TO_REMOVE]. It leads the process group that the nodes join.

It watches its parent's pid. Linux's parent-death signal would fire when the starting *thread* ends, and a
pipe would be held open by the parent's forks.
"""

import os
import shutil
import signal
import sys
import time


def reap(parent: int, directories: list[str]) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # sent to an orphaned group that has a paused member
    while os.getppid() == parent:
        time.sleep(0.1)
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # leave the group, so as to survive its end
    os.killpg(group, signal.SIGKILL)
    time.sleep(0.5)  # a killed node may still finish a write
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    reap(int(sys.argv[1]), sys.argv[2:])
