"""HTTPS, against nginx in front of the rival.

Where each event has a connection of its own, sending it costs as much as receiving it. The load may then be the limit,
so those rows compare CPU time.
"""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

import chart
from harness import SERVER_CORE, Figures, Options, Row, free_port, in_turns, journalled_disk, on_core, site

KEYS = {"P-256": "ec -pkeyopt ec_paramgen_curve:P-256", "RSA-2048": "rsa:2048"}
MAKE_CERTIFICATE = "openssl req -x509 -newkey {key} -noenc -keyout key.pem -out cert.pem -subj /CN=localhost"

# As fast as nginx gets for a client that never resumes: hooklog's algorithms, no tickets, no log, a kept-alive upstream.
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 8192; multi_accept on; }}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy; client_body_buffer_size 1m;
    upstream rival {{ server 127.0.0.1:{plain}; keepalive 1024; keepalive_requests 100000000; }}
    server {{
        listen 127.0.0.1:{tls} ssl backlog=4096;
        keepalive_requests 100000000;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
        ssl_ecdh_curve X25519:prime256v1;
        ssl_session_tickets off; ssl_session_cache off;
        location / {{ proxy_pass http://rival; proxy_http_version 1.1; proxy_set_header Connection ""; }}
    }}
}}
"""


@dataclass
class Case:
    receiver: str
    flags: str = ""
    # Plain HTTP without one.
    key: str | None = "P-256"


def race(options: Options, *cases: Case) -> list[Figures]:
    def measure(case: Case) -> Figures:
        if case.receiver == "memory":
            handshakes_in_memory = on_core(SERVER_CORE, options.examples / "floor", "handshake")
            return {"cpu_us": float(subprocess.check_output(handshakes_in_memory))}
        port = free_port()
        with site(options, f'[tls]\nlisten = "127.0.0.1:{port}"\ncert = "cert.pem"\nkey = "key.pem"') as server:
            make = MAKE_CERTIFICATE.format(key=KEYS[case.key or "P-256"])
            subprocess.run(make.split(), cwd=server.folder, check=True, capture_output=True)
            if case.receiver == "nginx":
                (server.folder / "nginx.conf").write_text(NGINX_CONFIG.format(plain=server.port, tls=port))
                server.start(options.examples / "rival", server.port, server.folder)
                server.start("/usr/sbin/nginx", "-e", "stderr", "-p", server.folder, "-c", "nginx.conf", port=port)
            else:
                server.serve()
            flags = ["--duration", options.seconds, *case.flags.split()]
            if case.key is None:
                return server.load(*flags)
            return server.load(*flags, "--insecure", url=f"https://127.0.0.1:{port}")

    return in_turns(options, cases, measure)


def https(options: Options) -> Iterator[Row]:
    """As providers send: events of about 3 KB that all differ, and one in ten on a new connection."""
    flags = "--vary --new-connections=10%"
    with journalled_disk(options, "ext4") as on_disk:
        ours, pair = race(on_disk, Case("hooklog", flags), Case("nginx", flags))
    chart.add(options, "https", {"hooklog": ours, "pair": pair})
    for name, run in (("hooklog", ours), ("nginx before the rival", pair)):
        measured = f"{run['per_second']:,.0f} events/s, {run['cpu_us']:.1f} µs of CPU each"
        yield Row(f"HTTPS on journalled ext4: {name}", f"{measured}, p99 {run['p99_us'] / 1000:.1f} ms")
    speed, cpu = ours["per_second"] / pair["per_second"], pair["cpu_us"] / ours["cpu_us"]
    yield Row("… events/s", f"{speed:.2f}× the pair's ({cpu:.2f}× by CPU)", "2.5×", speed >= 2.5)


def handshakes(options: Options) -> Iterator[Row]:
    new = "--new-connections"
    cases = [Case(receiver, new, key) for key in KEYS for receiver in ("hooklog", "nginx")]
    *runs, plain, memory = race(options, *cases, Case("hooklog", new, key=None), Case("memory"))
    for key, target, ours, pair in zip(KEYS, (3.5, 2), runs[::2], runs[1::2], strict=True):
        cpu = pair["cpu_us"] / ours["cpu_us"]
        measured = f"{ours['per_second']:,.0f} events/s at {ours['cpu_us']:.0f} µs, {cpu:.2f}× nginx before the rival"
        yield Row(f"A new TLS connection each, {key}, by CPU", measured, f"{target}×", cpu >= target)
    yield Row("A new plain connection each", f"{plain['per_second']:,.0f} events/s at {plain['cpu_us']:.0f} µs")
    in_memory = memory["cpu_us"]
    added = runs[0]["cpu_us"] - plain["cpu_us"]
    measured = f"{added:.0f} µs, {added / in_memory:.2f}× a handshake in memory ({in_memory:.0f} µs)"
    yield Row("… CPU that TLS adds, with X25519 and P-256", measured, "at most 1.25×", added <= 1.25 * in_memory)


def tls(options: Options) -> Iterator[Row]:
    new = "--new-connections"
    cases = Case("hooklog", key=None), Case("hooklog"), Case("hooklog", new), Case("hooklog", f"{new} --post-quantum")
    plain, kept, classic, hybrid = race(options, *cases)
    speed, cpu = kept["per_second"] / plain["per_second"], plain["cpu_us"] / kept["cpu_us"]
    measured = f"{kept['per_second']:,.0f} events/s, {speed:.0%} of the plain rate ({cpu:.0%} by CPU)"
    yield Row("TLS, kept alive", measured, "75%", speed >= 0.75)
    measured = f"{hybrid['cpu_us']:.0f} µs of CPU each, against {classic['cpu_us']:.0f} with X25519"
    yield Row("A new connection each, with post-quantum key exchange", measured)
