"""Does what `docker compose` would, with plain processes: the file's own commands, order, mounts and health checks.

Only addresses and absolute paths are rewritten. A container is a folder that holds links to its mounts and nothing
else, so a missing mount fails here as it would under Docker. Each network namespace has its own ports, and each
container is given proxies, as Docker does where the machine has one. They are dead, unless a test supplies a live one.
"""

import json
import re
import subprocess
import threading
import time
from collections import defaultdict
from pathlib import Path

from tests.deploy.processes import ROOT, Program, dead_proxy, environment, free_port, require, wait_for

IMAGES = {"fedmeta-coordinator": "server/Dockerfile", "fedmeta-site": "clients/Dockerfile"}
# Docker backs off too. A killed SuperNode is refused for up to a minute, and each try costs seconds.
_SECONDS_BETWEEN_STARTS = 20


def read_compose(path):
    require("docker-compose")
    command = ["docker-compose", "--file", str(path), "config", "--format", "json"]
    result = subprocess.run(command, env=environment(path.parent), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def dockerfile_of(service):
    return (ROOT / (service["build"]["dockerfile"] if "build" in service else IMAGES[service["image"]])).read_text()


def namespace_of(services, name):
    """The service that owns it."""
    kind, _, owner = services[name].get("network_mode", "").partition(":")
    return owner if kind == "service" else name


class Container(Program):
    def __init__(self, project, name):
        self._project, self._name, self.service = project, name, project.services[name]
        self._root, dockerfile = project.scratch / name, dockerfile_of(self.service)
        self._paths = list(self.service["tmpfs"])
        self._inside("/tmp").mkdir(parents=True)
        for mount in self.service.get("volumes", ()):
            self._mount(mount)
        for source, target in re.findall(r"^COPY (server/\S+) (/\S+)$", dockerfile, re.M):
            self._paths.append(target)
            self._inside(target).parent.mkdir(parents=True)
            self._inside(target).write_text(self.rewritten((ROOT / source).read_text(), "/fedmeta"))
        folder = self._inside(re.findall(r"^WORKDIR (\S+)$", dockerfile, re.M)[-1])
        folder.mkdir(exist_ok=True)
        settings = {key: self.rewritten(value) for key, value in self.service.get("environment", {}).items()}
        super().__init__(
            [self.rewritten(argument) for argument in self.service["command"]],
            folder,
            environment(self._inside("/tmp"), **project.proxies | settings),
            project.scratch / f"{name}.log",
        )

    def is_healthy(self):
        assert self.status is None or self.restarts(), self.log
        return "healthcheck" not in self.service or self.check_health().returncode == 0

    def check_health(self):
        _, *command = map(self.rewritten, self.service["healthcheck"]["test"])
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)

    def has_succeeded(self):
        assert self.status in (None, 0) or self.restarts(), self.log
        return self.status == 0

    def restarts(self):
        policy, _, limit = self.service["restart"].partition(":")
        return policy == "unless-stopped" or (policy == "on-failure" and self.status != 0 and self.starts <= int(limit))

    def rewritten(self, text, *more_paths):
        project = self._project
        hosts = {"localhost": self._name, "127.0.0.1": self._name} | project.aliases

        def address(host, port):
            return f"127.0.0.1:{project.port(hosts[host], int(port))}"

        # A port of five digits is a free one that a test chose.
        known = "|".join(map(re.escape, hosts))
        text = re.sub(rf"\b({known}):(\d{{4}})\b", lambda match: address(*match.groups()), text)
        text = re.sub(r"(?<=--port=)\d+", lambda match: str(project.port(self._name, int(match[0]))), text)
        text = re.sub(r"(?<=listen )\d+", lambda match: address("localhost", match[0]), text)
        paths = "|".join(map(re.escape, [*self._paths, *more_paths]))
        return re.sub(rf"(?<![^\s=])(?=({paths})(/|$))", str(self._root), text)

    def _inside(self, path):
        return self._root / path.lstrip("/")

    def _mount(self, mount):
        source = self._project.volume(mount["source"]) if mount["type"] == "volume" else Path(mount["source"])
        if not source.exists():
            source.mkdir(parents=True)
        if mount["source"] != mount["target"]:
            self._paths.append(mount["target"])
            self._inside(mount["target"]).parent.mkdir(parents=True, exist_ok=True)
            self._inside(mount["target"]).symlink_to(source)


class Project:
    def __init__(self, path, scratch, *, published_ports=True, way_out=None):
        require("nginx", "curl")
        self.services, self.scratch = read_compose(path)["services"], scratch
        self.proxies = {name: dead_proxy() for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")}
        self.proxies |= {"HTTPS_PROXY": way_out} if way_out else {}
        self.proxies |= {name.lower(): value for name, value in self.proxies.items()}
        self.aliases = {
            alias: name
            for name, service in self.services.items()
            for network in service.get("networks", {}).values()
            for alias in (network or {}).get("aliases", ())
        }
        self._ports = defaultdict(free_port)
        for name, service in self.services.items() if published_ports else ():
            self._ports |= {(name, each["target"]): int(each["published"]) for each in service.get("ports", ())}
        self.containers = {name: Container(self, name) for name in self.services}
        self._stopped, self._lock, self._closing = set(), threading.Lock(), threading.Event()
        threading.Thread(target=self._restart_by_policy, daemon=True).start()

    def __getitem__(self, name):
        return self.containers[name]

    def port(self, name, inner):
        return self._ports[namespace_of(self.services, name), inner]

    def volume(self, name):
        return self.scratch / "volumes" / name

    def up(self):
        """Starts each service once those that it depends on are ready."""
        checks = {
            "service_started": bool,
            "service_healthy": Container.is_healthy,
            "service_completed_successfully": Container.has_succeeded,
        }
        ready = set()

        def is_ready(name, condition):
            if name not in ready and self[name].starts and checks[condition](self[name]):
                ready.add(name)
            return name in ready

        def all_have_started():
            for each in self.containers.values():
                needs = each.service.get("depends_on", {}).items()
                if not each.starts and all(is_ready(name, need["condition"]) for name, need in needs):
                    each.start()
            return all(each.starts for each in self.containers.values())

        wait_for(all_have_started, f"the services in {self.scratch} to start", seconds=300, pause=1)

    def wait_until_healthy(self):
        for name, container in self.containers.items():
            wait_for(container.is_healthy, f"{name} to be healthy", pause=1)

    def stop(self, name):
        with self._lock:
            self._stopped.add(name)
            self[name].kill()

    def close(self):
        self._closing.set()
        for name in self.containers:
            self.stop(name)

    def _restart_by_policy(self):
        while not self._closing.wait(1):
            with self._lock:
                for name, each in self.containers.items():
                    is_down = each.status is not None and name not in self._stopped
                    if is_down and each.restarts() and time.monotonic() - each.started > _SECONDS_BETWEEN_STARTS:
                        each.start()
