"""Pushing. hooklog, or the client that it is compared with, has one core and the sink another."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg
from harness import (
    LOAD_CORE,
    PATIENCE_SECONDS,
    ROOT,
    SERVER_CORE,
    Figures,
    Options,
    Row,
    free_port,
    hooklog,
    in_turns,
    medians,
    on_core,
    running_on,
    seconds_for,
    site,
    wait_until,
)
from psycopg import pq
from pull import cost_of_stuck_reader

NOBODY = 65534
POSTGRES_BATCH = 1000
NATS_BATCH, NATS_CONCURRENCY = 256, 4


def push(options: Options, destination: str, *load_flags: object) -> float:
    """Fills the log while the destination is paused, and returns the events per second with which it catches up."""
    with hooklog(options, f"[destinations.sink]\n{destination}") as server:
        server.api("POST", "/v1/destinations/sink/pause")
        server.load("--deliveries", options.events, *load_flags)
        started = time.monotonic()
        server.api("POST", "/v1/destinations/sink/resume")
        while lag := server.api("GET", "/v1/destinations/sink")["lag"]:
            if (seconds := time.monotonic() - started) > PATIENCE_SECONDS:
                sys.exit("the destination does not catch up")
            # Half of the time that is left. Asking often would take the core from the sink.
            time.sleep(max(0.005, min(1, seconds, seconds * lag / (options.events - lag + 1) / 2)))
        rate = options.events / (time.monotonic() - started)
        if (state := server.api("GET", "/v1/destinations/sink"))["delivered"] != options.events:
            sys.exit(f"not every event was delivered: {state}")
        return rate


def signed_to(port: int) -> str:
    return f'url = "http://127.0.0.1:{port}/"\nsecret = "{secrets.token_hex()}"'


@contextlib.contextmanager
def http_sink(options: Options, status: int) -> Iterator[int]:
    with site(options) as sink:
        (sink.folder / "haproxy.cfg").write_text(
            f"global\n maxconn 2000\nfrontend sink\n mode http\n bind 127.0.0.1:{sink.port}\n timeout client 60s\n"
            f" option http-buffer-request\n http-request return status {status}\n"
        )
        sink.start("/usr/sbin/haproxy", "-db", "-f", "haproxy.cfg", core=LOAD_CORE)
        yield sink.port


def to_http(options: Options) -> Iterator[Row]:
    with http_sink(options, 204) as port:
        (run,) = in_turns(options, [signed_to(port)], lambda destination: {"rate": push(options, destination)})
    yield Row("Push over HTTP", f"{run['rate']:,.0f} events/s", "20,000", run["rate"] >= 20_000)

    with http_sink(options, 500) as failing:
        for fault, port in (("refuses connections", free_port()), ("answers 500", failing)):
            with hooklog(options, f"[destinations.sink]\n{signed_to(port)}") as server:
                yield cost_of_stuck_reader(f"a destination that {fault}", server)


@contextlib.contextmanager
def postgres(options: Options) -> Iterator[str]:
    programs, user = max(Path("/usr/lib/postgresql").iterdir()) / "bin", NOBODY if os.getuid() == 0 else None
    with site(options) as engine:
        os.chown(engine.folder, user or -1, -1)
        initdb = [str(programs / "initdb"), "-Ddb", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "-N"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, user=user, cwd=engine.folder)
        flags = ("-D", "db", "-p", engine.port, "-k", engine.folder, "-h", "127.0.0.1")
        engine.start(programs / "postgres", *flags, core=LOAD_CORE, user=user)
        try:
            url = f"postgres://postgres@127.0.0.1:{engine.port}/postgres"
            wait_until(lambda: pq.PGconn.ping(url.encode()) == pq.Ping.OK)
            yield url
        finally:
            engine.stop(signal.SIGQUIT)


def copy_inbox(options: Options, url: str) -> float:
    """Inserts hooklog's rows again, with its statement, as parameters that are encoded before the clock starts."""
    columns = "ordering_key key source provider id type received_at path headers::text body"
    columns += " log_offset repeat_of signed_key"
    arrays = ", ".join(f'array_agg({column} ORDER BY key COLLATE "C")' for column in columns.split())
    batch = f"(log_offset - 1) / {POSTGRES_BATCH}"
    position = "repeat('0', 16), 0::int8"
    parameters = f"'node'::text, 'sink'::text, 1::int8, {position}, to_timestamp(0), {position}, {arrays}"
    query = f"SELECT {parameters} FROM hooklog_inbox GROUP BY {batch}"
    statement = (ROOT / "src/deliver/sink/postgres/insert.sql").read_bytes()
    with psycopg.connect(url, autocommit=True) as db:
        rows = db.pgconn.exec_params(query.encode(), None, result_format=pq.Format.BINARY)
        types, formats = [rows.ftype(column) for column in range(rows.nfields)], [pq.Format.BINARY] * rows.nfields
        batches = [[rows.get_value(row, column) for column in range(rows.nfields)] for row in range(rows.ntuples)]
    with postgres(options) as fresh, psycopg.connect(fresh, autocommit=True) as db, running_on(SERVER_CORE):
        db.pgconn.exec_((ROOT / "src/deliver/sink/postgres/inbox.sql").read_bytes())
        db.execute("SET default_toast_compression = lz4")
        seconds = seconds_for(lambda: [db.pgconn.exec_params(statement, batch, types, formats) for batch in batches])
        if db.execute("SELECT count(*) FROM hooklog_inbox").fetchone() != (options.events,):
            sys.exit("libpq did not insert every row")
    return options.events / seconds


def race_postgres(options: Options) -> Figures:
    with postgres(options) as url:
        ours = push(options, f'url = "{url}"\nbatch = {POSTGRES_BATCH}')
        with psycopg.connect(url, autocommit=True) as db:
            # So that no vacuum or checkpoint of this server takes the core from the next.
            db.execute("VACUUM ANALYZE")
            db.execute("CHECKPOINT")
        return {"ours": ours, "theirs": copy_inbox(options, url)}


def race_nats(options: Options) -> Figures:
    with site(options) as engine:
        url, client = f"nats://127.0.0.1:{engine.port}", options.examples / "jetstream_client"
        engine.start("/usr/sbin/nats-server", "-js", "-sd", ".", "-a", "127.0.0.1", "-p", engine.port, core=LOAD_CORE)
        subprocess.run([client, "create", url], check=True)
        ours = push(options, f'url = "{url}"\nbatch = {NATS_BATCH}\nconcurrency = {NATS_CONCURRENCY}')
        copy = on_core(SERVER_CORE, client, "copy", url, options.events, NATS_BATCH, NATS_CONCURRENCY)
        return {"ours": ours, "theirs": options.events / float(subprocess.check_output(copy))}


def against_own_client(options: Options, engine: str, client: str, race: Callable[[Options], Figures]) -> Row:
    run = medians(race(options) for _ in range(options.rounds))
    share = run["ours"] / run["theirs"]
    return Row(f"Push to {engine}", f"{run['ours']:,.0f} events/s, {share:.0%} of {client}", "80%", share >= 0.8)


def to_engines(options: Options) -> Iterator[Row]:
    yield against_own_client(options, "PostgreSQL", "libpq", race_postgres)
    yield against_own_client(options, "JetStream", "async-nats", race_nats)
