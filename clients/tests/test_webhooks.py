"""The `standardwebhooks` package accepts Stipend's events, as the manual uses it."""

import base64
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from standardwebhooks.webhooks import WebhookVerificationError

from harness import TOKEN, Stipend, free_port, wait_for

MANUAL = Path(__file__).parents[2] / "docs/reference/webhooks.md"
OLD, NEW, OTHER = (f"whsec_{base64.b64encode(os.urandom(n)).decode()}" for n in (24, 64, 32))


def verify(secret, headers, body):
    names = {"secret": secret, "headers": headers, "body": body}
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], names)
    return names["event"]


def test_events_verify_under_each_secret_and_no_other(tmp_path):
    calls = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        listen = f"127.0.0.1:{free_port()}"
        rules = f"""
            webhook.url = 'http://127.0.0.1:{receiver.server_port}/'
            webhook.secret = ['{OLD}', '{NEW}']
            rule = {{ by = 'user', limit = '1/month', notify = '100%' }}
        """
        with Stipend(tmp_path, listen, rules):
            headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
            check = json.dumps({"user": "zoë"}).encode()
            urlopen(Request(f"http://{listen}/v1/check", check, headers)).close()
            wait_for(lambda: calls, "the event")
        subprocess.run([os.environ["STIPEND_BIN"], "webhook", "test"], cwd=tmp_path, check=True)
        receiver.shutdown()

    for secret in (OLD, NEW):
        threshold, test = (verify(secret, *call) for call in calls)
        assert (threshold["type"], threshold["data"]["key"]) == ("quota.threshold", "user=zoë")
        assert test["type"] == "webhook.test"
    with pytest.raises(WebhookVerificationError):
        verify(OTHER, *calls[0])
