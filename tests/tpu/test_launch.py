"""The launcher's life cycle, against `gcloud_stand_in.py`."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from encoder_jax.cli import main
from encoder_jax.tpu.launch import queueing

from cloud import (
    BUSY,
    FINISH,
    NEW,
    PREEMPTED,
    RUN,
    SECOND_TIME,
    SOON,
    TRAIN,
    abandon,
    simulated,
    stand_in,
    wait_until,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The workers' script needs Linux.")

cloud = pytest.fixture(simulated, name="cloud")


def test_a_run_from_request_to_deletion(cloud):
    cloud.script(["create", "fine"], ["describe", "state", {"state": "WAITING_FOR_RESOURCES"}])
    assert cloud.launch(*RUN, "--config.tpu=v5e-16", "--spot", "--json", where=()) == 0
    result = json.loads(cloud.out)
    assert result | {"name": ""} == {
        "name": "",
        "tpu": "v5e-16",
        "restarts": 0,
        "result": {"step": 9},
    }
    [create] = cloud.calls("create")
    assert {"--accelerator-type=v5litepod-16", "--spot", "--project=lab"} < set(create)
    assert cloud.count("installed") == cloud.count("started") == 2
    assert "WAITING_FOR_RESOURCES" in cloud.err and cloud.err.count("[worker 1] step 9") == 1
    assert "Warning" not in cloud.err and cloud.is_empty
    assert cloud.launch("logs", "--workdir=gs://bucket/run/") == 0
    assert cloud.out == "[worker 1] step 9\n"


QUOTA = "Quota limit 'TPUV5sLitepodPerProjectPerZoneForTPUAPI' has been exceeded. Limit: 0"


def failed(code, message):
    return {"state": "FAILED", "failedData": {"error": {"code": code, "message": message}}}


@pytest.mark.parametrize(
    "script",
    [
        [["create", "error", f"RESOURCE_EXHAUSTED: {QUOTA}"]],
        [["create", "fine"], ["describe", "state", failed(8, QUOTA)]],
    ],
)
def test_denied_quota_is_explained_and_not_retried(cloud, script):
    cloud.script(*script)
    assert cloud.launch(*NEW, "--spot") == 2
    assert QUOTA in cloud.err and "another --zone" in cloud.err
    assert len(cloud.calls("create")) == 1 and cloud.is_empty


def test_preemption_queues_again_even_if_the_workers_fail_first(cloud):
    cloud.trainer(SECOND_TIME.format("exit 1"))
    cloud.script(["start", "fine"], ["describe", "fine"], ["describe", "state", PREEMPTED])
    assert cloud.launch(*NEW, "--spot", "--json") == 0
    assert json.loads(cloud.out)["restarts"] == 1 and "preempted" in cloud.err
    order = [call[0] for call in cloud["calls"] if call[0] in ("create", "start", "delete")]
    assert order == ["create", "start", "delete"] * 2
    assert cloud.count("installed") == 4 and cloud.is_empty


def test_restarts_are_limited(cloud):
    no_capacity = ["describe", "state", failed(8, "There is no more capacity in the zone")]
    cloud.script(["create", "fine"], no_capacity, ["install", "state", PREEMPTED])
    assert cloud.launch(*NEW, "--spot", "--max-restarts=1") == 1
    assert "no more capacity" in cloud.err and "--max-restarts=1" in cloud.err
    assert len(cloud.calls("create")) == 2 and cloud.is_empty


def test_a_rebooted_worker_restarts_the_run_on_the_same_slice(cloud):
    cloud.trainer(SECOND_TIME.format(TRAIN))
    cloud.script(["start", "fine"], ["poll", "fine"], ["poll", "reboot", 1])
    assert cloud.launch(*NEW) == 0
    assert (cloud.count("saved 0"), cloud.count("started"), cloud.count("installed")) == (1, 4, 2)
    assert len(cloud.calls("create")) == 1 and cloud.is_empty


def test_a_slice_that_its_user_deletes_is_not_requested_again(cloud):
    cloud.trainer(TRAIN)
    cloud.script(["start", "fine"], ["describe", "state", PREEMPTED | {"stateInitiator": "USER"}])
    assert cloud.launch(*NEW, "--spot") == 1
    assert len(cloud.calls("create")) == 1 and cloud.is_empty


@pytest.mark.parametrize("theirs, ours", [(1, 1), (2, 2)])
def test_failure_on_one_worker_shows_its_log_and_frees_the_slice(cloud, theirs, ours):
    cloud.trainer(f'[ $WORKER = 0 ] || {{ echo "Out of memory" >&2; exit {theirs}; }}\n{TRAIN}')
    assert cloud.launch(*NEW, "--spot") == ours
    assert "[worker 1] Out of memory" in cloud.err and "worker 1" in cloud.err.splitlines()[-1]
    assert cloud.count("started") == 2 and cloud.is_empty and not cloud.out


def test_a_failed_installation_starts_nothing(cloud):
    (cloud.folder / "no-index").touch()
    assert cloud.launch(*NEW) == 1
    assert "Failed to fetch jax" in cloud.err and not cloud.count("started") and cloud.is_empty


def test_passing_failures_repeat_nothing_and_lose_nothing(cloud):
    cloud.trainer(f"seq -f 'é%g' 3000 | sed s/$/.$WORKER/ >&2\n{FINISH}")
    down = "UNAVAILABLE: The service is currently unavailable."
    cloud.script(
        ["describe", "error", down],
        ["create", "answer lost"],
        ["scp", "unreachable", 0],
        ["install", "unreachable", 1],
        ["start", "answer lost"],
        ["poll", "unreachable", 0, 1],
        ["describe", "error", down],
        ["poll", "unreachable", 1],
        ["delete", "error", "FAILED_PRECONDITION: not supported when state is PROVISIONING"],
        ["delete", "error", down],
    )
    assert cloud.launch(*NEW) == 0
    assert len(cloud.calls("create")) == 1 and cloud.count("started") == 2 and cloud.is_empty
    assert "1 of 2 workers answer" in cloud.err
    for worker in 0, 1:
        lines = [line for line in cloud.err.splitlines() if line.startswith(f"[worker {worker}] é")]
        assert lines == [f"[worker {worker}] é{n}.{worker}" for n in range(1, 3001)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_run_and_deletes_the_slice(cloud, number):
    cloud.trainer(TRAIN)
    cloud.script(["start", "fine"], ["poll", "fine"], ["describe", "signal", number])
    assert cloud.launch(*NEW) == 128 + number
    assert cloud.count("saved") == 2 and "saving" in cloud.err and cloud.is_empty


@pytest.mark.parametrize("verb", ["create", "install"])
def test_ctrl_c_before_the_run_starts(cloud, verb):
    cloud.script([verb, "signal", signal.SIGINT])
    assert cloud.launch(*NEW) == 130
    assert len(cloud.calls("delete")) == 1 and not cloud.count("started") and cloud.is_empty


def test_more_ctrl_c_skips_the_save_but_not_the_deletion(cloud):
    cloud.trainer(TRAIN)
    again = [[verb, "signal", signal.SIGINT] for verb in ("describe", "signal", "delete")]
    cloud.script(["start", "fine"], *again)
    assert cloud.launch(*NEW) == 130
    assert not cloud.count("saved") and cloud.is_empty


@pytest.mark.parametrize(
    "last, status",
    [(["delete", "error", "PERMISSION_DENIED"], 1), (["describe", "signal", signal.SIGINT], 130)],
)
def test_a_slice_that_is_left_is_named_with_the_command_that_deletes_it(cloud, last, status):
    cloud.script(["delete", "error", "UNAVAILABLE"], last)
    assert cloud.launch(*NEW) == status
    assert "MAY STILL BE BILLING" in cloud.err and not cloud.is_empty
    assert cloud.launch(*shlex.split(cloud.err.splitlines()[-1])[2:], where=()) == 0
    assert cloud.is_empty


@pytest.mark.parametrize("holder", ["node", "queue", "another launch", "rival"])
def test_a_name_that_is_taken_is_left_alone(cloud, holder):
    with cloud.edit() as state:
        if holder == "node":
            stand_in.add_node(state, "tpu", "v4-8")
        elif holder == "rival":  # It appears between the look and the request.
            state["script"] = [["create", "rival"]]
        else:
            labels = {queueing.LABEL: "other"} if holder == "another launch" else {}
            stand_in.add_queue(state, "tpu", "v4-8", labels)
    assert cloud.launch(*NEW) == 2
    if holder != "another launch":
        assert cloud.launch("delete", "--name=tpu") == 2
        assert "not created by the launcher" in cloud.err
    assert not cloud.calls("delete") and not cloud.calls("scp") and not cloud.is_empty


def test_an_attached_slice_is_cleared_of_a_failed_run_reused_and_never_deleted(cloud):
    with cloud.edit() as state:
        stand_in.add_node(state, "mine", "v5litepod-16")
    (cloud.folder / "workers-may-delete").touch()
    assert cloud.launch(*RUN, "--attach=mine", "--tpu=v4-32") == 2
    cloud.trainer("[ $WORKER = 0 ] || exit 1; trap '' TERM; exec sleep 60")
    assert cloud.launch(*RUN, "--attach=mine") == 1
    assert "It bills until you delete it" in cloud.err
    assert cloud.launch("status", "--name=mine", "--json") == 0
    assert json.loads(cloud.out)["workers"] == {"worker 0": "stopped", "worker 1": "exited 1"}
    cloud.trainer(FINISH)
    assert cloud.launch(*RUN, "--attach=mine") == 0
    assert cloud.out == '{"step": 9}\n' and cloud.count("installed") == 2
    assert not list(cloud.folder.glob("workers/**/release.sh"))
    cloud.trainer(TRAIN)
    cloud.script(["start", "fine"], ["poll", "state", PREEMPTED])
    assert cloud.launch(*RUN, "--attach=mine") == 1
    assert not cloud.calls("create") and not cloud.calls("delete")


@pytest.fixture
def orphan(cloud, monkeypatch):
    cloud.trainer(BUSY + FINISH)
    abandon(cloud, monkeypatch, SOON)


def test_an_orphan_can_be_seen_and_is_taken_up_by_the_same_command(cloud, orphan):
    with cloud.edit() as state:
        stand_in.add_queue(state, "theirs", "v4-8", {})
    assert cloud.launch("status") == 0 and cloud.out == "tpu  v5litepod-16  ACTIVE\n"
    assert cloud.launch("status", "--name=tpu") == 0 and cloud.out.count(": running") == 2
    assert cloud.launch("logs", "--name=tpu") == 0 and "[worker 1] training 1" in cloud.out
    assert cloud.launch(*RUN, "--config.seed=1", "--attach=tpu") == 2 and "busy" in cloud.err
    (cloud.folder / "finish").touch()
    assert cloud.launch(*NEW) == 0
    assert (cloud.count("started"), cloud.count("saved")) == (2, 0)
    assert list(cloud["queues"]) == ["theirs"]


def test_an_orphan_that_is_stopped_saves_and_frees_its_own_slice(cloud, orphan):
    (cloud.folder / "workers-may-delete").touch()
    assert cloud.launch("stop", "--name=tpu") == 0
    wait_until(lambda: cloud.is_empty)
    assert cloud.count("saved") == 2


AWKWARD = """a b'c"d $(touch pwned) `touch pwned`; \\ é*"""
OBJECTIVE = "from encoder_jax.objectives import MaskedLM\nclass Mine(MaskedLM): options={'note':0}"
CONFIG = """import pathlib, encoder_jax
def get_config():
    config = encoder_jax.preset(pathlib.Path(__file__).with_name("base.py"))
    config.objective.name = f"{pathlib.Path(__file__).with_name('objective.py')}:Mine"
    config.phases = ({"start": 0.5, "objective.name": config.objective.name},)
    return config
"""
REPORT = """import json, os, sys, encoder_jax
from encoder_jax.cli import flags, main
from encoder_jax.training import phases
parsed = main.parse(sys.argv[3:])
config = flags.read_config(parsed)
planned = phases.nominal_phases(config, 99)
print(json.dumps({
    "files": [encoder_jax.__file__, str(encoder_jax.config.presets.FOLDER)]
    + [sys.modules[type(phase.objective).__module__].__file__ for phase in planned]
    + [os.path.abspath(parsed.data[0].split(":")[1]), os.path.abspath("extra/words.txt")],
    "texts": [parsed.workdir, config.objective.options["note"], os.environ["NOTE"]],
}))
"""


def test_the_shipped_code_loads_the_users_files_and_awkward_text_stays_text(cloud, tmp_path):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    (folder / "config.py").write_text(CONFIG)
    (folder / "objective.py").write_text(OBJECTIVE)
    (folder / "tasks.py").write_text("raise SystemExit('Only a worker may import this.')")
    (folder / "base.py").write_text(
        "import encoder_jax\ndef get_config(): return encoder_jax.preset('tiny_mlm')"
    )
    Path("extra").mkdir()
    Path("extra/words.txt").touch()
    real = shlex.join([sys.executable, "-c", REPORT])
    cloud.trainer(
        'find "$HOME" -type f >>"$CLOUD/files"\n'
        f'[ $WORKER = 1 ] || JAX_PLATFORMS=cpu NO_GCE_CHECK=true exec {real} "$@"'
    )
    text = f"{AWKWARD}\nsecond  line"
    status = cloud.launch(
        *NEW,
        f"--config={folder / 'config.py'}",
        f"--data=seqio:{folder / 'tasks.py'}:mine",
        f"--workdir=gs://bucket/{AWKWARD}",
        f"--config.objective.options.note={text}",
        f"--env=NOTE={text}",
        "--include=extra",
        "--poll=0.3",
        "--json",
    )
    assert status == 0, cloud.err
    result = json.loads(cloud.out)["result"]
    assert result["texts"] == [f"gs://bucket/{AWKWARD}", text, text]
    on_workers = (cloud.folder / "files").read_text()
    assert all(f"{cloud.folder}/workers/tpu/0/" in f and f in on_workers for f in result["files"])
    assert "/pwned\n" not in on_workers and not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--workdir=runs/a"], "--workdir is 'runs/a', which the workers cannot reach"),
        (["--data=corpus.txt"], "--data is 'corpus.txt', which the workers cannot reach"),
        (["--data=tfds:c4"], "--env TFDS_DATA_DIR=gs://"),
        (["--data=seqio:c4", "--env=TFDS_DATA_DIR=/data"], "TFDS_DATA_DIR is '/data'"),
        (["--data=seqio:nowhere:task"], "no module nowhere"),
        (["--data=gs://bucket/typo*.txt"], "nothing at gs://bucket/typo*.txt"),
        (["--workdir=gs://typo/run"], "no bucket gs://typo"),
        (["--tokenizer=vocab.txt"], "--tokenizer is 'vocab.txt'"),
        (["--config.tokenizer.name=./words"], "tokenizer.name is './words'"),
        (["--model=."], "--model is '.'"),
        (["--model=a/b", "--tokenizer=c/d"], "Leave out --tokenizer"),
        (["--model=a/b", "--config.model.layers=2"], "has no effect"),
        (["--config.batch_size=24"], "16 chips of a v5e-16: batch_size is 24"),
        (['--config.phases=[{"start": 0.5, "batch_size": 8}]'], "batch_size is 8"),
        (["--config.mesh.fsdp=3"], "number of devices, 16"),
        (["--config.objective.name=typo"], "objective.name is 'typo'"),
        (["--model=a/b", "--config.objective.name=typo"], "objective.name is 'typo'"),
        (["--config.model.attention=splash", "--config.seq_len=100"], "multiple of 128"),
        (["--config.stesp=1"], "stesp"),
        (["--tpu="], "names no slice"),
        (["--name=a b"], "cannot name a slice"),
        (["--name=$(id)"], "cannot name a slice"),
        (["--attach=mine"], "--name has no effect"),
        (["--env=a b=c"], "KEY=VALUE"),
        (["--include=typo"], "no such file"),
        (["--tpu=tpu7x-16"], "no tpu7x-16 as a queued resource"),
        (["--data=seqio:c4", "--env=TFDS_DATA_DIR=gs://bucket/tfds"], "c4 has not been built"),
        (["--max-hours=-1"], "--max-hours at least 0"),
        (["--poll=nan"], "--poll must"),
        (["--data="], "needs --data"),
    ],
)
def test_mistakes_are_refused_before_anything_is_requested(cloud, flags, message):
    assert cloud.launch(*NEW, *flags) == 2
    assert message in cloud.err
    assert {call[0] for call in cloud["calls"]} <= {"buckets", "objects", "cp"}


def test_a_study_is_launched_with_its_objectives(cloud):
    study = Path(__file__).parents[2] / "experiments" / "bert_ablation"
    flags = f"--study={study}", "--data=gs://bucket/text", "--workdir=gs://bucket/study"
    assert cloud.launch(*flags, "--benchmarks=data") == 2 and "cannot reach" in cloud.err
    assert cloud.launch(*flags, "--benchmarks=gs://bucket/b", "--dry-run", "--json") == 0
    shown = json.loads(cloud.out)
    assert sorted(Path(file).name for file in shown["files"]) == ["objectives.py", "study.py"]
    parsed = main.parse(shlex.split(shown["on_workers"])[3:])
    assert Path(parsed.path).resolve() == study / "study.py"
    assert (parsed.scale, parsed.benchmarks) == ("tpu", "gs://bucket/b")


def test_a_study_needs_benchmarks_only_if_it_cannot_download_its_datasets(cloud):
    experiments = Path(__file__).parents[2] / "experiments"
    flags = "--data=gs://bucket/text", "--workdir=gs://bucket/study"
    study = f"--study={experiments / 'compute_matched'}"
    assert cloud.launch(study, *flags, "--dry-run", "--json") == 0
    parsed = main.parse(shlex.split(json.loads(cloud.out)["on_workers"])[3:])
    assert (parsed.scale, parsed.benchmarks) == ("tpu", None)
    assert cloud.launch(f"--study={experiments / 'bert_ablation'}", *flags) == 2
    assert "Give --benchmarks, the gs:// folder that holds glue, squad." in cloud.err
    assert not cloud["calls"]


def test_a_branch_and_the_data_of_its_evaluations_must_be_in_reach(cloud):
    tasks = '--config.eval_tasks=[{{"task":"lm","data":"{}"}}]'.format
    assert cloud.launch(*NEW, tasks("notes"), "--dry-run") == 2 and "cannot reach" in cloud.err
    assert cloud.launch(*NEW, "--resume-from=runs/first@5", "--dry-run") == 2
    flags = tasks("gs://bucket/notes"), "--resume-from=gs://bucket/first@5", "--dry-run", "--json"
    assert cloud.launch(*NEW, *flags) == 0
    parsed = main.parse(shlex.split(json.loads(cloud.out)["on_workers"])[3:])
    assert parsed.resume_from == "gs://bucket/first@5"


def test_a_bucket_in_another_region_gets_a_warning(cloud):
    with cloud.edit() as state:
        state["buckets"]["gs://far"] = "EU"
    cloud.script(["create", "error", "PERMISSION_DENIED"])
    cloud.launch(*NEW, "--workdir=gs://far/run")
    [warning] = [line for line in cloud.err.splitlines() if line.startswith("Warning")]
    assert "gs://far is in eu, and the slice in us-west4" in warning


def test_a_dry_run_runs_nothing_and_shows_every_kind_of_command(cloud):
    flags = [*NEW, "--spot", "--model=org/model"]
    assert cloud.launch(*flags, "--dry-run") == 0
    assert not cloud["calls"]
    *commands, on_workers = filter(None, (shlex.split(s, True) for s in cloud.out.splitlines()))
    assert on_workers[:4] == ["python", "-m", "encoder_jax", "pretrain"]
    assert "--model=org/model" in on_workers
    cloud.trainer(TRAIN)
    cloud.script(["start", "fine"], ["describe", "signal", signal.SIGINT])
    cloud.launch(*flags)
    assert {stand_in.parse(c[1:])[0] for c in commands} == {call[0] for call in cloud["calls"]} - {
        "cp"
    }
    assert all(["gcloud", *c] in commands for c in cloud.calls("create") + cloud.calls("delete"))


def test_without_gcloud_only_a_dry_run_works(cloud, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert cloud.launch(*NEW, "--dry-run", where=()) == 0 and "--zone=ZONE" in cloud.out
    assert cloud.launch(*NEW) == 2 and "gcloud is not on PATH" in cloud.err


def test_an_installed_wheel_ships_the_same_files_as_a_checkout(tmp_path):
    from encoder_jax.config import presets
    from encoder_jax.tpu.launch import bundle

    package = Path(bundle.__file__).parents[2]
    for source, name in (package, "encoder_jax"), (presets.FOLDER, "encoder_jax/configs"):
        shutil.copytree(source, tmp_path / name, dirs_exist_ok=True)
    code = (
        "import io, tarfile; from encoder_jax.tpu.launch import bundle; print(bundle.__file__);"
        "packed = bundle.pack(bundle.RemoteJob(()), None);"
        "print(*tarfile.open(fileobj=io.BytesIO(packed)).getnames())"
    )
    listings = [
        subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).split()
        for folder in (tmp_path, package.parent)
    ]
    assert listings[0][0].startswith(str(tmp_path))
    assert sorted(listings[0][1:]) == sorted(listings[1][1:])
    assert "code/encoder_jax/configs/default.py" in listings[0]
