"""A disposable container: systemd as PID 1 on a copy-on-write root, with only loopback and only the tests' units."""

import os
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from support.polling import wait_until

COMMAND_TIMEOUT_S = 300
BOOT_SCRIPT = """
set -eu
cd "$1"
mkdir layers root
mount -t tmpfs tmpfs layers
mkdir layers/upper layers/work
mount -t overlay overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work root
for directory in run tmp dev etc/systemd/system; do mount -t tmpfs -o mode=755 tmpfs root/$directory; done
chmod 1777 root/tmp
for device in null zero random urandom; do touch root/dev/$device; mount --bind /dev/$device root/dev/$device; done
mkdir root/dev/pts root/dev/shm
mount -t devpts devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx
ln -s /proc/self/fd root/dev/fd
ln -s /proc/self/fd/0 root/dev/stdin
mount -t proc proc root/proc
mount --bind -o ro root/proc/sys root/proc/sys
mount -t sysfs -o ro sysfs root/sys
mount -t cgroup2 cgroup2 root/sys/fs/cgroup
mkdir -p root/srv/shared root/.host
mount --bind shared root/srv/shared
for target in sysinit basic multi-user; do echo '[Unit]' > root/etc/systemd/system/$target.target; done
PATH=/usr/sbin:/usr/bin:/sbin:/bin
pivot_root root root/.host
cd /
umount --lazy /.host
mount --make-rshared /
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/none \
  /lib/systemd/systemd --unit=multi-user.target --log-target=null
"""


def find_cgroup_root():
    for line in Path("/proc/mounts").read_text().splitlines():
        _, mount_point, filesystem_type, *_ = line.split()
        if filesystem_type == "cgroup2":
            return Path(mount_point)
    return None


def can_boot():
    cgroup_root = find_cgroup_root()
    if os.geteuid() != 0 or not cgroup_root:
        return False
    return os.access(cgroup_root, os.W_OK) and Path("/lib/systemd/systemd").exists()


class SystemdContainer:
    """`shared_directory` is mounted at /srv/shared in the container."""

    def __init__(self, directory):
        self.shared_directory = directory / "shared"
        self.shared_directory.mkdir()
        self._cgroup = find_cgroup_root() / f"leafwatch-test-{uuid.uuid4().hex[:8]}"
        self._cgroup.mkdir()
        script = f'echo $$ > {self._cgroup}/cgroup.procs && exec unshare -mpnuiCf --kill-child sh -c "$0" boot "$1"'
        self._unshare_process = subprocess.Popen(["sh", "-c", script, BOOT_SCRIPT, directory])
        self._init_process = wait_until(lambda: psutil.Process(self._unshare_process.pid).children())[0]
        wait_until(lambda: self._init_process.name() == "systemd")
        wait_until(lambda: self.run("systemctl is-system-running", check=False).stdout == "running\n")

    def run(self, command, check=True):
        arguments = ["nsenter", "-t", str(self._init_process.pid), "-m", "-p", "-n", "-u", "-i", "bash", "-ec", command]
        environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
        completed = subprocess.run(
            arguments, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S, env=environment
        )
        if check:
            assert completed.returncode == 0, f"{command}\n{completed.stdout}{completed.stderr}"
        return completed

    def write_file(self, path, text):
        (self.shared_directory / "transfer").write_text(text)
        self.run(f"mkdir -p $(dirname {path}); cat /srv/shared/transfer > {path}")

    def close(self):
        self._init_process.kill()
        self._unshare_process.wait()
        wait_until(self._try_remove_cgroups)

    def _try_remove_cgroups(self):
        for directory, _, _ in self._cgroup.walk(top_down=False):
            with suppress(OSError):  # it still has a process
                directory.rmdir()
        return not self._cgroup.exists()
