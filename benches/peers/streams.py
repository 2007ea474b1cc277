"""Batched writes and a group's reads, through the Java load generator in `load/`."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from brokers import JAVA, Brokers, Durability
from workloads import PAYLOAD_BYTES, Figures, expect

ROW_BYTES = 8 + PAYLOAD_BYTES


class LoadFailed(Exception):
    """The load generator has printed why."""


@dataclass
class Load:
    brokers: Brokers
    process: subprocess.Popen[str]

    def ask(self, *words: object) -> list[float]:
        assert self.process.stdin and self.process.stdout
        print(*words, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise LoadFailed(f"{self.brokers.name}: `{words[0]}` failed")
        return [float(number) for number in answer.split()]

    def start_again(self) -> None:
        self.ask("recreate")
        self.brokers.finish()
        os.sync()


@contextmanager
def load(brokers: Brokers, durability: Durability) -> Iterator[Load]:
    """It has warmed up, and so have the brokers."""
    addresses = [f"127.0.0.1:{port}" for port in brokers.ports]
    command = [*JAVA, "-XX:+UseParallelGC", "Load", brokers.name, str(durability.fsync), *addresses]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            generator = Load(brokers, process)
            live(generator, 25 if brokers.name == "Kafka" else 4)
            yield generator
        finally:
            process.kill()


def produce(load: Load, seconds: int, then_consume: bool) -> Figures:
    load.start_again()
    before = load.brokers.cpu_seconds()
    rows, took = load.ask("produce", seconds)
    start = time.perf_counter()
    load.brokers.finish()
    finishing, megabytes = time.perf_counter() - start, rows * ROW_BYTES / 1e6
    figures = {
        "produce, as acknowledged (MB/s)": megabytes / took,
        "produce, through conversion (MB/s)": megabytes / (took + finishing),
        "produce (CPU s/GB)": (load.brokers.cpu_seconds() - before) / megabytes * 1000,
    }
    expect(f"rows in {load.brokers.name}", load.ask("count"), [rows])
    if then_consume:
        os.sync()
        before = load.brokers.cpu_seconds()
        (took,) = load.ask("consume", int(rows))
        figures["a group from the start (MB/s)"] = megabytes / took
        figures["a group from the start (CPU s/GB)"] = (load.brokers.cpu_seconds() - before) / megabytes * 1000
    return figures


def live(load: Load, seconds: int) -> Figures:
    load.start_again()
    rows, took = load.ask("live", seconds)
    return {"a group, live (MB/s)": rows * ROW_BYTES / 1e6 / took}


def latency(load: Load, seconds: int, megabytes_per_second: float) -> Figures:
    load.start_again()
    median, p99 = load.ask("paced", seconds, int(megabytes_per_second * 1e6 / ROW_BYTES))
    return {"produce to consume, median (ms)": median, "produce to consume, p99 (ms)": p99}
