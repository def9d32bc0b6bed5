"""Records what later versions must keep. Run it from tests/, as `python -m released.record WHAT`.

`surface` rewrites surface.json, after an addition. `formats` makes a new archive of stored things,
after a format's version has risen. An archive that exists is never changed.
"""

import argparse
import contextlib
import dataclasses
import inspect
import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import encoder_jax
from encoder_jax import objectives, paths, settings, study
from encoder_jax.cli import main
from encoder_jax.config import presets
from encoder_jax.data.loader import Loader, RowFormat
from encoder_jax.data.store import TokenStore
from encoder_jax.hub.pretrained import Embedder
from encoder_jax.inference.labelling import Answer, Prediction
from encoder_jax.inference.language import Candidate
from encoder_jax.retrieval.index import Hit
from encoder_jax.study import standard

HERE = Path(__file__).parent
# Members that the package's own modules share, and that no page of the docs offers.
INTERNAL = (
    r"\.Model(\(|\.head\b|\.comparable)|\.Reading\.columns|\.Study\.\w"
    r"|\.(Probe|Finetune|ZeroShot|Copying)\.(read|score|settings|source)"
)


def surface():
    """Flat, so that an addition is a new key and any break is a changed or missing one."""
    found = {f"preset {name}": True for name in [*presets.names(), *presets.TUNING]}
    for name in "default", "finetune":
        defaults = settings.flatten(presets.with_defaults({}, name))
        found |= {f"{name} {key}": value for key, value in defaults.items()}
    parser = main.build_parser()
    commands = next(a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        for action in command._actions:
            for flag in action.option_strings or [action.dest]:
                found[f"{name} {flag}"] = action.default
                found |= {f"{name} {flag} {choice}": True for choice in action.choices or ()}
    for module in encoder_jax, objectives, study, standard:
        for name in module.__all__:
            found |= _arguments(f"{module.__name__}.{name}", getattr(module, name))
    from encoder_jax.data.seqio_tasks import add_file_task  # It loads TensorFlow.

    found |= _arguments("add_file_task", add_file_task)
    for record in Answer, Candidate, Embedder, Hit, Prediction:
        found |= {f"{record.__name__}.{field.name}": True for field in dataclasses.fields(record)}
    public = {key: value for key, value in found.items() if not re.search(INTERNAL, key)}
    return json.loads(json.dumps(public))


def _arguments(name, thing):
    found = {name: True}
    if inspect.isclass(thing):
        for own in (cls for cls in thing.__mro__[::-1] if cls.__module__.startswith("encoder_jax")):
            for member, value in vars(own).items():
                if not member.startswith("_"):
                    found |= _arguments(f"{name}.{member}", value)
    if inspect.isfunction(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
        for place, given in enumerate(inspect.signature(thing).parameters.values()):
            where = "keyword" if given.kind == given.KEYWORD_ONLY else place
            default = "required" if given.default is given.empty else repr(given.default)
            found[f"{name}({given.name})"] = f"{where}, {default}"
    return found


def readings(folder):
    """What each stored thing gives when it is opened."""
    store, model = TokenStore(folder / "store"), encoder_jax.load(folder / "run")
    batch = Loader(store, RowFormat(16, store.tokenizer.vocabulary), 2, seed=0)(3)
    (hits,) = encoder_jax.Index(folder / "index", model).search(["the owl hoots"], top_k=3)
    (tuned,) = encoder_jax.load(folder / "tuned").classify(["the cat in the garden"])
    return {
        "exact": [store.summary(), batch.inputs.tokens.tolist(), [hit.text for hit in hits]],
        "close": [*model.score(["The cat purrs."]).tolist(), hits[0].score, *tuned.scores.values()],
    }


def pretraining():
    from support import config

    return config(model__width=8, model__mlp_width=8, model__layers=1, steps=4, checkpoint_every=2)


def formats(archive):
    from labelled import quick, write_splits
    from studies import pretend, schedule
    from support import MICRO, documents, write_jsonl

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        text = write_jsonl(Path("text.jsonl"), documents(40))
        assert main.run(["prepare", f"--config={MICRO}", f"--data={text}", "--out=store"]) == 0
        encoder_jax.pretrain(pretraining(), "store", "run")
        labelled = write_splits(Path("labelled"), "classification")
        encoder_jax.finetune("run", "classification", labelled, "tuned", quick(steps=2))
        encoder_jax.index("run", text, "index")
        pretend(schedule("study"), lambda run: 0.5)
        paths.write_json(paths.resolve("readings.json"), readings(Path()))
        with tarfile.open(archive, "x:gz") as packed:
            for name in "store", "run", "tuned", "index", "study", "readings.json":
                packed.add(name, filter=lambda e: None if "tensorboard" in e.name else e)


if __name__ == "__main__":
    if sys.argv[1] == "surface":
        (HERE / "surface.json").write_text(json.dumps(surface(), indent=0, sort_keys=True) + "\n")
    else:
        formats(HERE / f"formats-{len(list(HERE.glob('formats-*'))) + 1}.tar.gz")
