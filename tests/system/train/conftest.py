import sys
from subprocess import CompletedProcess

import pytest

from leafwatch.cli.app import main


@pytest.fixture
def run_in_process(capsys, monkeypatch):
    """Run the command in this process, which has already imported torch. Log lines are not captured."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["leafwatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CompletedProcess(arguments, exit_info.value.code, *capsys.readouterr())

    return run_command
