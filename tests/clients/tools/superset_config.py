"""Superset's settings in test_superset.py."""

import os

SECRET_KEY = os.environ["SUPERSET_SECRET_KEY"]
# The pixel that reports usage is compiled into the pages. This policy keeps the browser from fetching it.
TALISMAN_CONFIG = {
    "content_security_policy": {"default-src": ["'self'", "'unsafe-inline'", "'unsafe-eval'", "blob:", "data:"]},
    "force_https": False,
    "session_cookie_secure": False,
}
