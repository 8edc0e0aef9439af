"""A temporary PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path
from tempfile import mkdtemp

import psycopg

from support.mosquitto import find_free_port
from support.polling import wait_until


class PostgresServer:
    def __init__(self):
        bin_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        assert bin_directories, "PostgreSQL is not installed; `make test` installs it"
        self._bin_directory = bin_directories[-1]
        self._data_directory = mkdtemp(prefix="leafwatch-postgres-")
        self.port = find_free_port()
        self._process_options = {"cwd": "/", "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL does not run as root
            self._process_options["user"] = "nobody"
            shutil.chown(self._data_directory, "nobody")
        options = ["--username=center", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        init_command = [self._bin_directory / "initdb", *options, self._data_directory]
        subprocess.run(init_command, check=True, **self._process_options)
        self.start()

    def start(self):
        address_options = ["-h", "127.0.0.1", "-p", str(self.port)]
        server_command = [self._bin_directory / "postgres", "-D", self._data_directory, *address_options, "-k", ""]
        self.process = subprocess.Popen(server_command, **self._process_options)
        probe_command = [self._bin_directory / "pg_isready", "-q", *address_options]
        wait_until(lambda: subprocess.run(probe_command).returncode == 0)

    def create_database(self):
        """Return the URL of a new, empty database."""
        server_url = f"postgresql://center@127.0.0.1:{self.port}"
        name = f"farm_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server_url}/{name}"

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self._data_directory)
