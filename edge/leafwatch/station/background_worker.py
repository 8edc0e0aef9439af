"""Runs blocking I/O in submission order on one thread, so that it does not delay the main loop."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread

JOIN_TIMEOUT_S = 2.0


class BackgroundWorker:
    """Uses a daemon thread: with `ThreadPoolExecutor`, a hung disk or name lookup would block the process's exit."""

    def __init__(self, thread_name: str) -> None:
        self._tasks: SimpleQueue[tuple[Callable[[], None], Future[None]] | None] = SimpleQueue()
        self._thread = Thread(target=self._run_tasks, name=thread_name, daemon=True)
        self._thread.start()

    def submit(self, task: Callable[[], None]) -> Future[None]:
        future: Future[None] = Future()
        self._tasks.put((task, future))
        return future

    def close(self) -> None:
        """Wait up to `JOIN_TIMEOUT_S` for the submitted tasks."""
        self._tasks.put(None)
        self._thread.join(JOIN_TIMEOUT_S)

    def _run_tasks(self) -> None:
        for task, future in iter(self._tasks.get, None):
            if not future.set_running_or_notify_cancel():
                continue
            try:
                task()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(None)
