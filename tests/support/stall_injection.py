"""`leafwatch` with injected stalls: inference or outbox writes block while the file `networks` or `disk` exists."""

import sys
import time
from pathlib import Path


def build_stallable_command(flag_directory):
    return sys.executable, __file__, str(flag_directory)


def wrap_with_stall(method, flag_path):
    def call_after_stall(*arguments, **keywords):
        while flag_path.exists():
            time.sleep(0.01)
        return method(*arguments, **keywords)

    return call_after_stall


def main():
    from leafwatch.cli.app import main as run_command
    from leafwatch.inference.model import Model
    from leafwatch.storage.outbox import Outbox

    flag_directory = Path(sys.argv.pop(1))
    Model.run = wrap_with_stall(Model.run, flag_directory / "networks")
    Outbox.append = wrap_with_stall(Outbox.append, flag_directory / "disk")
    run_command()


if __name__ == "__main__":
    main()
