"""Runs `leafwatch center` as a subprocess, and opens a browser for its pages."""

import re
import shutil
import signal
from contextlib import contextmanager

import httpx
import yaml
from playwright.sync_api import sync_playwright

from support.command import BackgroundCommand
from support.polling import wait_until


def wait_for_center_url(command):
    """Return the URL that `leafwatch center` or `leafwatch demo` logs, without the trailing slash."""

    def find_logged_url():
        assert command.process.poll() is None, command.stderr
        return re.search(r"center is at (\S+)/\n", command.stderr)

    return wait_until(find_logged_url)[1]


class CenterProcess:
    def __init__(self, directory, broker_port, database_url=None, **overrides):
        self.directory = directory
        self.settings_path = directory / "center.yaml"
        self.command = None
        settings = {"mqtt": {"port": broker_port}, "state_dir": "center", "database": database_url, "web": {"port": 0}}
        self.settings_path.write_text(yaml.safe_dump(settings | overrides))

    def start(self, wait_for_subscription=True):
        self.command = BackgroundCommand(self.directory, "center", "--config", self.settings_path)
        self.url = wait_for_center_url(self.command)
        self.client = httpx.Client(base_url=self.url, timeout=60)
        if wait_for_subscription:
            wait_until(lambda: "listening to the broker" in self.command.stderr)
        return self

    def get_json(self, path, **parameters):
        return self.client.get(f"/api/{path}", params=parameters).raise_for_status().json()

    def list_events(self):
        events = []
        cursor = 0
        while True:
            page = self.get_json("events", after=cursor, most=10_000)
            if not page["events"]:
                return events
            events += page["events"]
            cursor = page["after"]

    def stop(self):
        """Shut down gracefully, and assert that the exit code is 0."""
        self.client.close()
        assert self.command.stop_with_signal(signal.SIGTERM) == 0, self.command.stderr

    def close(self):
        """Kill the process, if it was started."""
        if self.command:
            self.client.close()
            self.command.process.kill()
            self.command.process.wait()


@contextmanager
def open_browser_page(**options):
    """Yield a Chromium page that resolves only 127.0.0.1. A script error or a CSP violation fails the test."""
    errors = []

    def record_csp_violation(console_message):
        if "Content Security Policy" in console_message.text:
            errors.append(console_message.text)

    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", record_csp_violation)
        yield page
        browser.close()
        assert not errors
