"""Deliveries other than new Stripe events of 2 KiB."""

import json
import subprocess
import tomllib
from collections.abc import Iterator

from harness import ROOT, Figures, Options, Row, figures_of, hooklog, in_turns

PRESETS = tomllib.loads((ROOT / "src/provider/presets.toml").read_text())
OUTLIER = 1.5
DEAREST_PROVIDERS = 8
PRIVATE_KEYS = {
    "rsa-sha256": "signer.key",
    "rsa-sha512": "signer.key",
    "ecdsa-p256": "ecdsa.key",
    "ed25519": "ed25519.key",
}


def repeats(options: Options) -> Iterator[Row]:
    def measure(flags: str) -> Figures:
        with hooklog(options) as server:
            return server.load("--duration", options.seconds, *flags.split())

    new, *others = in_turns(options, ("", "--duplicates 100%", "--forgeries 100%"), measure)
    for work, run in zip(("All recent duplicates", "All forgeries"), others, strict=True):
        speed, cpu = run["per_second"] / new["per_second"], new["cpu_us"] / run["cpu_us"]
        yield Row(work, f"{speed:.2f}× the rate of new events ({cpu:.2f}× by CPU)", "1×", speed >= 1)


def on_scratch_server(options: Options, flags: str, share_of_time: float = 1) -> Figures:
    bench = (
        f"bench --json --quiet --no-audit --shards 1 --threads 1 --duration {round(options.seconds * share_of_time, 3)} {flags}"
    )
    command = [str(options.hooklog), *bench.split(), "--scratch-dir", str(options.dir)]
    return figures_of(json.loads(subprocess.check_output(command, cwd=ROOT)))


def providers(options: Options) -> Iterator[Row]:
    def cpu_us(provider: str) -> float:
        key = PRIVATE_KEYS.get(PRESETS[provider].get("algorithm"))
        flags = f"--provider {provider}" + (f" --key tests/keys/{key}" if key else "")
        return on_scratch_server(options, flags, share_of_time=0.2)["cpu_us"]

    costs = {provider: cpu_us(provider) for provider in PRESETS}
    shared = sorted(
        (name for name in PRESETS if PRESETS[name].get("algorithm") not in PRIVATE_KEYS), key=costs.__getitem__
    )
    # One short run only picks out the dearest. Those that are judged then take turns with Stripe.
    judged = list(dict.fromkeys(["stripe", "adyen", "paymob", *shared[-DEAREST_PROVIDERS:]]))
    runs = in_turns(options, judged, lambda provider: {"cpu_us": cpu_us(provider)})
    costs |= {provider: run["cpu_us"] for provider, run in zip(judged, runs, strict=True)}
    yield Row(f"Stripe, one of {len(shared)} providers with a shared secret, 2 KiB", f"{costs['stripe']:.1f} µs of CPU")
    for provider in sorted(judged[1:], key=costs.__getitem__):
        ratio = costs[provider] / costs["stripe"]
        target, is_met = ("12 µs", costs[provider] <= 12) if provider in ("adyen", "paymob") else ("2×", ratio <= 2)
        yield Row(f"… {provider}", f"{costs[provider]:.1f} µs, {ratio:.2f}× Stripe's", target, is_met)
    for provider in sorted(costs.keys() - set(shared), key=lambda name: costs[name]):
        yield Row(f"{provider}, with a public key", f"{costs[provider]:.1f} µs")


def bodies(options: Options) -> Iterator[Row]:
    forms = {"": "", "gzip": "--gzip", "Chunked": "--chunked", "1,000 sources": "--sources 1000"}
    plain, *others = in_turns(options, forms.values(), lambda flags: on_scratch_server(options, flags))
    for work, run in zip(list(forms)[1:], others, strict=True):
        cost = run["cpu_us"] / plain["cpu_us"]
        yield Row(f"{work}, 2 KiB", f"{cost:.2f}× the plain CPU", f"under {OUTLIER}×", cost < OUTLIER)

    sizes_kib = (64, 1024, 25 * 1024)
    runs = in_turns(options, sizes_kib, lambda kib: on_scratch_server(options, f"--body-size {kib}KiB"))
    costs = [run["cpu_us"] / kib for run, kib in zip(runs, sizes_kib, strict=True)]
    measured = ", ".join(f"{cost:.2f}" for cost in costs) + " µs of CPU per KiB"
    yield Row("64 KiB, 1 MiB and 25 MiB", measured, f"linear, within {OUTLIER}×", max(costs) < OUTLIER * costs[0])
