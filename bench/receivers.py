"""hooklog against the other receivers in yardstick/, under the same load."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import chart
from harness import ROOT, Figures, Options, Row, Site, children_cpu_seconds, free_port, in_turns, journalled_disk, site

YARDSTICK = ROOT / "bench/yardstick"
NAMES = ("floor", "hooklog", "rival", "nginx", "fastapi")
# The compactor takes whatever time the load leaves idle, for work that no other receiver does.
UNCOMPACTED = "hooklog without compaction"
REDIS = "--unixsocket redis.sock --save '' --appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0"


@contextlib.contextmanager
def receiver(options: Options, name: str) -> Iterator[Site]:
    with site(options, "compaction = { enabled = false }" if name == UNCOMPACTED else "") as server:
        if name in ("nginx", "fastapi"):
            redis_port = free_port()
            server.start(
                "redis-server", "--bind", "127.0.0.1", "--port", redis_port, *shlex.split(REDIS), port=redis_port
            )
        if name in ("hooklog", UNCOMPACTED):
            server.serve()
        elif name == "nginx":
            config = (YARDSTICK / "nginx.conf").read_text().replace("@DIR@", str(server.folder))
            (server.folder / "nginx.conf").write_text(config.replace("@PORT@", str(server.port)))
            server.start("/usr/sbin/nginx", "-c", server.folder / "nginx.conf")
        elif name == "fastapi":
            flags = ("--app-dir", YARDSTICK, "--host", "127.0.0.1", "--port", server.port, "--no-access-log")
            server.start(sys.executable, "-B", "-m", "uvicorn", *flags, "fastapi_redis:app")
        else:
            server.start(options.examples / name, server.port, server.folder)
        yield server


def race(options: Options, names: Iterable[str], load: Callable[[Site], Figures]) -> list[Figures]:
    def measure(name: str) -> Figures:
        with receiver(options, name) as server:
            return load(server)

    return in_turns(options, names, measure)


def headline(options: Options) -> Iterator[Row]:
    uncompacted, *runs = race(options, (UNCOMPACTED, *NAMES), Site.closed_loop)
    figures = dict(zip(NAMES, runs, strict=True))
    chart.add(options, "plain", figures)
    for name, run in figures.items():
        measured = f"{run['per_second']:,.0f} events/s, {run['cpu_us']:.1f} µs of CPU each"
        yield Row(f"2 KiB, 256 connections: {name}", f"{measured}, p99 {run['p99_us'] / 1000:.1f} ms")
    ours, rival, floor = figures["hooklog"], figures["rival"], figures["floor"]
    speed, cpu = ours["per_second"] / rival["per_second"], ours["cpu_us"] / floor["cpu_us"]
    tail = ours["p99_us"] / rival["p99_us"]
    yield Row("… events/s", f"{speed:.2f}× the rival's", "2.3×", speed >= 2.3)
    yield Row("… CPU per event", f"{cpu:.2f}× the floor's", "at most 1.15×", cpu <= 1.15)
    saving = rival["cpu_us"] / ours["cpu_us"]
    yield Row("… events per CPU second", f"{saving:.2f}× the rival's", "2.6×", saving >= 2.6)
    yield Row("… p99", f"{tail:.2f}× the rival's", "at most 0.5×", tail <= 0.5)
    cpu_us = uncompacted["cpu_us"]
    ratios = f"{cpu_us / floor['cpu_us']:.2f}× the floor's, {rival['cpu_us'] / cpu_us:.2f}× less than the rival's"
    yield Row("… CPU per event, with compaction off", f"{cpu_us:.1f} µs, {ratios}")


def against_rival(options: Options, work: str, target: float, load: Callable[[Site], Figures]) -> Row:
    ours, rival = race(options, ("hooklog", "rival"), load)
    speed, cpu = ours["per_second"] / rival["per_second"], rival["cpu_us"] / ours["cpu_us"]
    measured = f"{ours['per_second']:,.0f} events/s, {speed:.2f}× the rival's ({cpu:.2f}× by CPU)"
    return Row(work, measured, f"{target}×", speed >= target)


def journalled(options: Options) -> Iterator[Row]:
    for kind, name in (("ext4", "ext4"), ("xfs", "XFS")):
        with journalled_disk(options, kind) as on_disk:
            for connections, target in ((256, 2), (32, 1.6)):
                load = partial(Site.closed_loop, connections=connections)
                yield against_rival(on_disk, f"Journalled {name}, {connections} connections", target, load)


def generator(options: Options) -> Iterator[Row]:
    """What it costs to send an event, which bounds the rate that `hooklog bench` can show."""

    def measure(load: Callable[[Site], Figures]) -> Figures:
        with receiver(options, "hooklog") as server:
            before = children_cpu_seconds()
            events = load(server)["per_second"] * options.seconds
            return {"cpu_us": (children_cpu_seconds() - before) * 1e6 / events}

    loads: list[Callable[[Site], Figures]] = [
        lambda server: server.load("--duration", options.seconds),
        Site.closed_loop,
    ]
    ours, least = (run["cpu_us"] for run in in_turns(options, loads, measure))
    measured = f"{ours:.1f} µs an event, {ours / least:.2f}× the yardstick's load"
    yield Row("CPU of `hooklog bench` itself", measured, "at most 1×", ours <= least)


def shapes(options: Options) -> Iterator[Row]:
    yield against_rival(options, "512 B", 1.8, lambda server: server.closed_loop(body_bytes=512))
    yield against_rival(options, "25 KB", 3, lambda server: server.closed_loop(body_bytes=25_000))
    yield against_rival(options, "2,048 connections", 2.5, lambda server: server.closed_loop(connections=2048))
    if options.payloads:
        flags = ("--duration", options.seconds, "--payloads", options.payloads)
        yield against_rival(options, "Real Stripe payloads", 2.2, lambda server: server.load(*flags))
    for connections in (1, 32):
        ours, rival = race(options, ("hooklog", "rival"), partial(Site.closed_loop, connections=connections))
        ranks = ("p50_us", "p99_us")
        yield Row(
            f"{connections} connection{'s' * (connections > 1)}",
            ", ".join(f"{rank[:3]} {ours[rank]:.0f} µs (rival {rival[rank]:.0f})" for rank in ranks),
            "no worse",
            all(ours[rank] <= rival[rank] for rank in ranks),
        )
