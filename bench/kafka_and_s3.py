"""Pushing to Kafka and to S3. hooklog, or the producer that it is compared with, has one core and the server another."""

import contextlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator

from destinations import push
from harness import (
    LOAD_CORE,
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
    site,
)
from storage import varied

JAVA = ("java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{ROOT}/.deps/kafka:{ROOT}/.deps/kafka/*")
PARTITIONS = 6
# What hooklog's producer uses.
PRODUCER = ("acks=all", "enable.idempotence=true", "linger.ms=1", "batch.size=1000000", "compression.type=none")
SAME_RECORDS = ("interceptor.classes=SameRecords", "sample.topic=warm-up")
S3_KEY_ID, S3_SECRET = "bench", "bench-secret"


@contextlib.contextmanager
def kafka(options: Options) -> Iterator[str]:
    with site(options) as engine:
        address, controller = f"127.0.0.1:{engine.port}", f"127.0.0.1:{free_port()}"
        (engine.folder / "broker.properties").write_text(
            f"process.roles=broker,controller\nnode.id=0\nlog.dirs=records\ncontroller.quorum.voters=0@{controller}\n"
            f"controller.listener.names=CONTROLLER\nlisteners=PLAINTEXT://{address},CONTROLLER://{controller}\n"
        )
        engine.start(*JAVA, "Broker", "broker.properties", core=LOAD_CORE)
        topics = [f"{name},{PARTITIONS},1" for name in ("warm-up", "ours", "theirs")]
        subprocess.run([*JAVA, "Client", address, "create", *topics], check=True, stderr=subprocess.DEVNULL)
        yield address


def produce(options: Options, address: str, topic: str, bodies: bytes, *settings: str) -> float:
    """Kafka's own benchmark, after a warm-up of the same length. By itself it sends no key or header."""
    flags = ("--topic", topic, "--throughput", -1, "--payload-file", "/dev/stdin", "--payload-delimiter", r"\x00")
    counts = ("--num-records", 2 * options.events, "--warmup-records", options.events)
    tool = (*JAVA, "org.apache.kafka.tools.ProducerPerformance", "--bootstrap-server", address)
    with site(options) as scratch:
        (scratch.folder / "bodies").write_bytes(bodies)
        with (scratch.folder / "bodies").open() as file:
            command = on_core(SERVER_CORE, *tool, *flags, *counts, "--command-property", *PRODUCER, *settings)
            report = subprocess.run(command, stdin=file, capture_output=True, text=True, check=True).stdout
    if not (steady := re.search(r"steady state records sent, ([\d.]+) records/sec", report)):
        sys.exit(f"Kafka's benchmark did not finish: {report}")
    return float(steady[1])


def sample_bodies(options: Options) -> bytes:
    with hooklog(options) as server:
        server.load("--deliveries", 1000, *varied(options))
        lines = subprocess.check_output(server.command("read")).splitlines()
        return b"\0".join(json.loads(line)["body"].encode() for line in lines)


def race_kafka(options: Options) -> Figures:
    bodies = sample_bodies(options)
    with kafka(options) as address:
        # The broker's code is compiled as it runs, which would otherwise count against whoever goes first.
        push(options, f'url = "kafka://{address}"\ntopic = "warm-up"', *varied(options))
        bare = produce(options, address, "theirs", bodies)
        theirs = produce(options, address, "theirs", bodies, *SAME_RECORDS)
        ours = push(options, f'url = "kafka://{address}"\ntopic = "ours"', *varied(options))
        # Without --vary, every event is about the same payment.
        one_key = push(options, f'url = "kafka://{address}"\ntopic = "ours"')
        return {"ours": ours, "theirs": theirs, "bare": bare, "one_key": one_key}


def to_kafka(options: Options) -> Iterator[Row]:
    subprocess.run([ROOT / "scripts/install-kafka"], check=True)
    run = medians(race_kafka(options) for _ in range(options.rounds))
    for baseline, records in (("theirs", "the same records"), ("bare", "the bodies alone")):
        share = run["ours"] / run[baseline]
        measured = f"{run['ours']:,.0f} events/s, {share:.0%} of its {run[baseline]:,.0f}"
        yield Row(f"Push to Kafka, against kafka-producer-perf-test with {records}", measured, "80%", share >= 0.8)
    yield Row("The same, when all events share an ordering key", f"{run['one_key']:,.0f} events/s")


def to_s3(options: Options) -> Iterator[Row]:
    subprocess.run([ROOT / "scripts/install-s3"], check=True)
    with site(options) as engine:
        (engine.folder / "objects/bench").mkdir(parents=True)
        login = (f"MINIO_ROOT_USER={S3_KEY_ID}", f"MINIO_ROOT_PASSWORD={S3_SECRET}")
        variables = ("env", f"HOME={engine.folder}", "MINIO_UPDATE=off", "MINIO_BROWSER=off", *login)
        address = f"127.0.0.1:{engine.port}"
        engine.start(*variables, ROOT / ".deps/s3/bin/minio", "server", "objects", "--address", address, core=LOAD_CORE)
        # With the default age, the last object would wait a minute to fill.
        keys = (
            f'url = "s3://bench"\nendpoint = "http://{address}"\nobject_age = "100ms"\n'
            f'access_key_id = "{S3_KEY_ID}"\nsecret_access_key = "{S3_SECRET}"'
        )
        (run,) = in_turns(options, [keys], lambda keys: {"rate": push(options, keys, *varied(options))})
    yield Row("Push to S3", f"{run['rate']:,.0f} events/s", "100,000", run["rate"] >= 100_000)
