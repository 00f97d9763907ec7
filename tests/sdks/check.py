"""Checks hooklog against the providers' own SDKs, on loopback. scripts/sdk-check installs them and runs this.

Each SDK must accept what `hooklog send` signs and refuse what it forges. Where the SDK can sign, a real server must
refuse that forgery, and store it once the SDK has signed it.
"""

import json
import logging
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from queue import Queue
from typing import Any

import pypi
import pypi_keys
from sdk import SETTING, Delivery, Sdk

HERE = Path(__file__).resolve().parent
PUBLIC_ORIGIN = "https://pay.example.com"
RSA, ECDSA, ED25519 = ((HERE.parent / f"keys/{name}.key").read_text() for name in ("signer", "ecdsa", "ed25519"))
SECRETS = {
    "adyen": "00FF" * 16,
    "apple": ECDSA,
    "discord": ED25519,
    "sendgrid": ECDSA,
    **dict.fromkeys(("alipay", "antom", "google-play", "paypal", "wechat-pay"), RSA),
    **dict.fromkeys(("chargebee", "phonepe"), "user:password"),
}
SETTINGS = ("app_id", "audience", "bundle_id", "client_id", "endpoint_id", "service_account", "webhook_id")
# With a prefix, which some providers keep and some strip.
USUAL_SECRET = "whsec_" + "c2VjcmV0" * 4
DECRYPTION_KEY = "thirty-two characters for a key."
PATIENCE_SECONDS = 60


class Hooklog:
    """A server with a source for each provider, and a listener that catches what `send` sends."""

    def __init__(self, binary: str, folder: Path, providers: set[str]) -> None:
        config = 'data_dir = "data"\nlisten = "127.0.0.1:0"\nshards = 1\n'
        for name in providers:
            config += f'[sources.{name}]\nprovider = "{name}"\nsigned_url = "{PUBLIC_ORIGIN}/hooks/{name}"\n'
            secrets = [SECRETS.get(name, USUAL_SECRET), *pypi_keys.FURTHER_SECRETS.get(name, [])]
            config += f'secrets = {json.dumps(secrets)}\npublic_key = "public"\n'
            config += "".join(f'{setting} = "{SETTING}"\n' for setting in SETTINGS)
            config += f'verify_token = "{SETTING}"\ndecryption_keys = ["{DECRYPTION_KEY}"]\n'
        (folder / "hooklog.toml").write_text(config)
        self.command = [binary, "--config", str(folder / "hooklog.toml")]
        self.origin = ""
        self.caught: Queue[Delivery] = Queue()
        caught = self.caught

        class Catcher(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["content-length"])).decode()
                headers = {name.lower(): value for name, value in self.headers.items()}
                del headers["content-length"], headers["host"]
                caught.put(Delivery("", PUBLIC_ORIGIN + self.path, headers, body))
                self.send_response_only(204)
                self.end_headers()

        self.catcher = HTTPServer(("127.0.0.1", 0), Catcher)
        threading.Thread(target=self.catcher.serve_forever, daemon=True).start()

    def run(self, *arguments: str, stdin: str | None = None) -> str:
        command = [*self.command, *arguments]
        finished = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, encoding="utf-8", check=False)
        return finished.stdout

    @contextmanager
    def serving(self) -> Iterator[None]:
        with subprocess.Popen([*self.command, "serve"], stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                next(line for line in server.stderr if "listening on" in line)
                threading.Thread(target=server.stderr.read, daemon=True).start()
                self.origin = "http://" + json.loads(self.run("status", "--json"))["listen"][0]
                yield
            finally:
                server.terminate()

    def catch(self, sdk: Sdk, *options: str) -> Delivery:
        url, file = f"http://127.0.0.1:{self.catcher.server_port}", ["-"] if sdk.body else []
        self.run("send", sdk.provider, *file, "--url", url, *options, stdin=sdk.body)
        return replace(self.caught.get_nowait(), secret=SECRETS.get(sdk.provider, USUAL_SECRET))

    def post(self, delivery: Delivery) -> int:
        url = delivery.url.replace(PUBLIC_ORIGIN, self.origin)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            request = urllib.request.Request(url, delivery.body.encode(), delivery.headers)
            with opener.open(request, timeout=PATIENCE_SECONDS) as reply:
                return int(reply.status)
        except urllib.error.HTTPError as refusal:
            return refusal.code

    def event_count(self) -> int:
        return self.run("read").count("\n")


def sdks_in(program: "subprocess.Popen[str]") -> Iterator[Sdk]:
    assert program.stdin and program.stdout
    questions, answers = program.stdin, program.stdout

    def ask(name: str, action: str, delivery: Delivery) -> Any:
        print(json.dumps({"name": name, "action": action, "delivery": asdict(delivery)}), file=questions, flush=True)
        answer = json.loads(answers.readline())
        if "error" in answer:
            raise ValueError(answer["error"])
        return answer["result"]

    def wrap(name: str, provider: str, signs: bool) -> Sdk:
        sign = (lambda d: Delivery(**ask(name, "sign", d))) if signs else None
        return Sdk(name, provider, lambda d: ask(name, "verify", d), sign)

    return (wrap(*entry) for entry in json.loads(answers.readline()))


def objection(sdk: Sdk, delivery: Delivery) -> str | None:
    try:
        return "it returned false" if sdk.verify(delivery) is False else None
    except Exception as error:  # noqa: BLE001 - each SDK refuses with an exception of its own
        return repr(error)


def disagreement(sdk: Sdk, hooklog: Hooklog) -> str | None:
    forgery = hooklog.catch(sdk, "--forge")
    genuine = sdk.sign(forgery) if sdk.sign and sdk.needs_its_own_signature else hooklog.catch(sdk)
    if why := objection(sdk, genuine):
        return f"the SDK refuses a genuine delivery: {why}"
    if not objection(sdk, forgery):
        return "the SDK accepts a forgery"
    if sdk.sign:
        before = hooklog.event_count()
        outcome = (hooklog.post(forgery), hooklog.post(sdk.sign(forgery)), hooklog.event_count() - before)
        if outcome not in ((401, 200, 1), (401, 204, 1)):
            return f"the forgery, the SDK's signature and the new events came to {outcome}, not (401, 200, 1)"
    return None


def main() -> int:
    logging.disable()
    pipe = subprocess.PIPE
    java_arguments = [str(HERE / "Maven.java"), str(HERE.parent / "keys/signer.pub"), DECRYPTION_KEY]
    with (
        subprocess.Popen(["node", HERE / "npm.cjs"], stdin=pipe, stdout=pipe, encoding="utf-8") as node,
        subprocess.Popen(["java", *java_arguments], stdin=pipe, stdout=pipe, encoding="utf-8") as java,
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
    ):
        sdks = [("PyPI", sdk) for sdk in pypi.SDKS + pypi_keys.SDKS]
        sdks += [("npm", sdk) for sdk in sdks_in(node)] + [("Maven", sdk) for sdk in sdks_in(java)]
        hooklog, failures = Hooklog(sys.argv[1], Path(folder), {sdk.provider for _, sdk in sdks}), 0
        with hooklog.serving():
            for registry, sdk in sorted(sdks, key=lambda entry: entry[1].provider):
                problem = disagreement(sdk, hooklog)
                failures += problem is not None
                outcome = f"FAILED: {problem}" if problem else "both directions" if sdk.sign else "the SDK verifies"
                print(f"{sdk.provider:19}{registry:6}{sdk.package:27}{outcome}")
    print(f"{len(sdks) - failures} of {len(sdks)} agree")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
