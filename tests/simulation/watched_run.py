"""Runs the scenario in argv[1] into argv[2], kills a worker, presses Ctrl-C, and prints what its processes did."""

import json
import os
import signal
import sys

import psutil
import ray

import fedmeta
import fedmeta.runs.execution  # Libraries set variables of their own on import.


def ray_processes():
    return [each for each in psutil.Process().children(recursive=True) if is_alive(each)]


def is_alive(process):
    return process.is_running() and process.status() != "zombie"


class Watcher(fedmeta.Observer):
    def finished_round(self, report):
        if report.round == 1:
            self.processes = ray_processes()
            everyone = [*self.processes, psutil.Process()]
            self.actors = [each.pid for each in self.processes if each.cmdline()[0].startswith("ray::_Actor")]
            self.python = [each.pid for each in everyone if "python" in each.exe().rpartition("/")[2]]
            sockets = [socket for each in everyone for socket in each.net_connections()]
            self.listening = sorted({each.laddr.ip for each in sockets if not each.raddr})
            os.kill(self.actors[0], signal.SIGKILL)
        if report.round == 3:
            self.processes += ray_processes()
            os.killpg(os.getpid(), signal.SIGINT)  # as a terminal does


os.setpgid(0, 0)
signal.signal(signal.SIGINT, signal.default_int_handler)
watcher, environment = Watcher(), dict(os.environ)
try:
    fedmeta.run(sys.argv[1], out=sys.argv[2], observer=watcher)
except KeyboardInterrupt:
    facts = {
        "actors": watcher.actors,
        "python": watcher.python,
        "listening": watcher.listening,
        "left": [each.cmdline() for each in {*watcher.processes, *ray_processes()} if is_alive(each)],
        "ray_is_up": ray.is_initialized(),
        "changed_variables": [name for name, value in environment.items() if os.environ.get(name) != value],
    }
    print(json.dumps(facts))
