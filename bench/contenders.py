"""How each contender is installed and started."""

import shutil
import subprocess
import sys
import venv
from functools import cache
from pathlib import Path

from bench.rig import ROOT, Job, Rig

PEERS = Path(__file__).parent / "peers"
CACHE = ROOT / ".cache/bench"
SCHEMA = str(ROOT / "schemas/trade.avsc")


def gate(rig: Rig, job: Job) -> list[str]:
    connect = ["-b", rig.broker.bootstrap, "-r", rig.registry.url, "-G", job.name]
    return [sys.executable, "-m", "tickgate", "run", str(job.contract), "--listen", "127.0.0.1:0", *connect]


def ceiling(rig: Rig, job: Job) -> list[str]:
    return [sys.executable, str(PEERS / "ceiling.py"), *_arguments(rig, job)]


def quix(rig: Rig, job: Job) -> list[str]:
    return [python_with("quixstreams", "fastavro"), str(PEERS / "quix.py"), *_arguments(rig, job)]


def cel(rig: Rig, job: Job) -> list[str]:
    python = python_with("confluent-kafka[avro,schemaregistry,rules]")
    return [python, str(PEERS / "confluent_cel.py"), *_arguments(rig, job)]


def streams(rig: Rig, job: Job) -> list[str]:
    return ["java", "-cp", _streams_classpath(), "Validator", *_arguments(rig, job)]


def _arguments(rig: Rig, job: Job) -> list[str]:
    return [rig.broker.bootstrap, job.name, job.raw, job.clean, SCHEMA]


@cache
def python_with(*packages: str) -> str:
    """Peers pin their own versions of our dependencies, so each has an environment to itself."""
    folder = CACHE / packages[0].partition("[")[0]
    if not (folder / "ready").exists():
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", *packages], check=True)
        (folder / "ready").touch()
    return str(folder / "bin/python")


@cache
def _streams_classpath() -> str:
    folder = CACHE / "streams"
    shutil.copytree(PEERS / "streams", folder, dirs_exist_ok=True)
    if not (folder / "jars").exists():
        fetch = ["mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        subprocess.run(fetch, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["javac", "-cp", "jars/*", "Validator.java"], cwd=folder, check=True)
    return f"{folder}:{folder}/jars/*"
