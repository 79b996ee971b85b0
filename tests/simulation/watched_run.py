"""Runs the scenario in argv[1] into argv[2], and prints what its processes did."""

import json
import os
import sys

import ray

import fedmeta


def ray_processes():
    import psutil  # Ray ships it, and puts it on the path.

    return psutil.Process().children(recursive=True)


def is_alive(process):
    return process.is_running() and process.status() != "zombie"


class Watcher(fedmeta.Observer):
    def finished_round(self, report):
        if report.round == 1:
            self.processes = ray_processes()
            everyone = [*self.processes, self.processes[0].parent()]
            self.actors = [each.pid for each in self.processes if each.cmdline()[0].startswith("ray::_Actor")]
            self.python = [each.pid for each in everyone if "python" in each.exe().rpartition("/")[2]]
            sockets = [socket for each in everyone for socket in each.net_connections()]
            self.listening = sorted({each.laddr.ip for each in sockets if not each.raddr})


watcher, environment = Watcher(), dict(os.environ)
fedmeta.run(sys.argv[1], out=sys.argv[2], observer=watcher)
facts = {
    "actors": watcher.actors,
    "python": watcher.python,
    "listening": watcher.listening,
    "left": [each.cmdline() for each in {*watcher.processes, *ray_processes()} if is_alive(each)],
    "ray_is_up": ray.is_initialized(),
    "changed_variables": [name for name, value in environment.items() if os.environ.get(name) != value],
}
print(json.dumps(facts))
