"""A cloud for the launcher's tests: `gcloud_stand_in.py`, with stubs for uv and the trainer."""

import json
import os
import runpy
import shlex
import signal
import sys
import time
import types
from pathlib import Path

import pytest

from encoder_jax.cli import main

STAND_IN = Path(__file__).parent / "tpu/gcloud_stand_in.py"
stand_in = types.SimpleNamespace(**runpy.run_path(str(STAND_IN)))
RUN = ["--config=tiny_mlm", "--data=gs://bucket/text", "--workdir=gs://bucket/run"]
NEW = [*RUN, "--tpu=v5e-16", "--name=tpu"]
PREEMPTED = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}

# What `python -m encoder_jax` does on a worker. JAX's host 0 is worker 1.
FINISH = """[ $WORKER = 0 ] || { echo "step 9" >&2; echo '{"step": 9}'; }"""
TRAIN = """trap 'echo "saved $WORKER" >>"$CLOUD/events"; echo saving >&2; exit 143' TERM
echo "training $WORKER" >&2
until [ -e "$CLOUD/finish" ]; do sleep 0.02; done
"""
BUSY = TRAIN.replace("do sleep", 'do touch "$ENCODER_JAX_SIGNS/progress"; sleep')
SOON = f"--stall-minutes={2 / 60}"
SECOND_TIME = f"""if mkdir "$CLOUD/once$WORKER" 2>/dev/null; then {{}}
else {FINISH.replace("{", "{{").replace("}", "}}")}; fi"""

IMAGE = {
    "hostname": "echo t1v-n-1234-w-$WORKER",
    "python3": 'mkdir -p "$7/bin" && cp "$CLOUD/image/uv" "$7/bin/uv"',
    "uv": """case $1 in
        venv) mkdir -p "${!#}/bin" && cp "$CLOUD/image/python" "${!#}/bin/python";;
        pip) echo "installed $WORKER" >>"$CLOUD/events"
            [ ! -e "$CLOUD/no-index" ] || { echo "Failed to fetch jax" >&2; exit 1; }
            grep -q ^libtpu== "${!#}";;
    esac""",
    "python": 'echo "started $WORKER" >>"$CLOUD/events"; . "$CLOUD/trainer"',
    "nohup": 'cut -d" " -f1,22 /proc/$$/stat >>"$HOME/sessions"; exec "$@"',
    "gcloud": '[ -e "$CLOUD/workers-may-delete" ] && exec "$CLOUD/bin/gcloud" "$@"',
}


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Cloud:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        for name, text in IMAGE.items():
            write_program(folder / "image" / name, text)
        python = shlex.join([sys.executable, "-IS", str(STAND_IN)])
        write_program(folder / "bin" / "gcloud", f'exec {python} "$@"')
        state = {
            "config": {"project": "lab", "compute/zone": "us-west4-a"},
            "buckets": {"gs://bucket": "US-WEST4"},
            "objects": {"gs://bucket/text/0.txt": "A text."},
        }
        empty = {"queues": {}, "nodes": {}, "calls": [], "script": []}
        (folder / "state.json").write_text(json.dumps(state | empty))
        (folder / "events").touch()
        self.trainer(FINISH)

    def edit(self):
        return stand_in.opened(self.folder)

    def __getitem__(self, key):
        with self.edit() as state:
            return state[key]

    def script(self, *entries):
        with self.edit() as state:
            state["script"] = entries

    def trainer(self, text):
        (self.folder / "trainer").write_text(text)

    def calls(self, verb):
        return [call[1:] for call in self["calls"] if call[0] == verb]

    def count(self, event):
        return (self.folder / "events").read_text().count(event)

    def launch(self, *arguments, where=("--project=lab", "--zone=us-west4-a")):
        earlier = [a for a in arguments if a.startswith("--data=")][:-1]  # The last one counts.
        fresh = [argument for argument in arguments if argument not in earlier]
        status = main.run(["launch", "--poll=0.02", *where, *fresh])
        self.out, self.err = self._capsys.readouterr()
        assert not self["script"], self.err
        return status

    @property
    def is_empty(self):
        return not self["queues"] and not self["nodes"]


def simulated(tmp_path, monkeypatch, capsys):
    cloud = Cloud(tmp_path / "the cloud", capsys)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", f"{cloud.folder / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("CLOUD", str(cloud.folder))
    monkeypatch.setenv("ENCODER_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TFDS_DATA_DIR", raising=False)
    # The tests may themselves run with these ignored, as under nohup.
    before = {n: signal.signal(n, signal.default_int_handler) for n in (1, 2, 15)}
    yield cloud
    for number, handler in before.items():
        signal.signal(number, handler)
    stand_in.power_off(cloud.folder)


class Killed(BaseException):
    pass


def abandon(cloud, monkeypatch, *flags):
    """Starts a run whose launcher then dies without cleaning up."""

    def die(self):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("encoder_jax.tpu.launch.launcher.Launch._follow", die)
        patch.setattr("encoder_jax.tpu.launch.launcher.Launch._free", die)
        cloud.launch(*NEW, *flags)
    wait_until(lambda: cloud.count("started") == 2)
