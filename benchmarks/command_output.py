"""Runs a long `leafwatch` command, and leaves its progress on standard error visible."""

import subprocess
import sys


def capture_command_output(*arguments):
    command = [sys.executable, "-m", "leafwatch", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
