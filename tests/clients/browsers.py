"""Headless Chromium, which can reach loopback only."""

from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright
from programs import debian

# Stands for a site that has pointed its own name at this machine.
REBOUND = "rebound.test"
FLAGS = [
    f"--host-resolver-rules=MAP {REBOUND} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    debian("chromium", "fonts-liberation")
    with sync_playwright() as playwright:
        with playwright.chromium.launch(executable_path="/usr/bin/chromium", args=FLAGS) as browser:
            yield browser
