"""Runs the installed `leafwatch` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

LEAFWATCH_EXECUTABLE = Path(sys.executable).with_name("leafwatch")
EXIT_TIMEOUT_S = 20


def run_leafwatch(*arguments, timeout=120, **options):
    command = [LEAFWATCH_EXECUTABLE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_settings(directory, source, port=1883, mqtt=(), **overrides):
    """Write station.yaml for the station farm/robot-1, with a broker on loopback at `port`."""
    settings = {
        "site": "farm",
        "station": "robot-1",
        "source": source,
        "state_dir": "state",
        "mqtt": {"host": "127.0.0.1", "port": port, **dict(mqtt)},
    }
    path = directory / "station.yaml"
    path.write_text(yaml.safe_dump(settings | overrides))
    return path


class BackgroundCommand:
    """A child process whose output goes to files in `directory`. `env` adds to this process's environment."""

    def __init__(self, directory, *arguments, program=(LEAFWATCH_EXECUTABLE,), env=None):
        self._stdout_path = directory / f"{id(self)}.out"
        self._stderr_path = directory / f"{id(self)}.err"
        command = [*program, *map(str, arguments)]
        with self._stdout_path.open("w") as stdout, self._stderr_path.open("w") as stderr:
            self.process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=os.environ | (env or {}))

    @property
    def stdout(self):
        return self._stdout_path.read_text()

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    def stop_with_signal(self, signal_number):
        """Return the exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(EXIT_TIMEOUT_S)

    def close(self):
        self.process.kill()
        self.process.wait()
