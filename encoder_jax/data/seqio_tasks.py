"""seqio Tasks and Mixtures as sources of text. Nothing else in the package loads TensorFlow."""

import dataclasses
import functools
import inspect
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from encoder_jax import paths
from encoder_jax.data.corpus import Shard, Source, describe_files, find_files, read_files
from encoder_jax.data.documents import DataConfig
from encoder_jax.errors import UserError
from encoder_jax.files.records import find_field
from encoder_jax.runtime import log, native_stderr_silenced

with native_stderr_silenced():
    import seqio
    import tensorflow as tf
    import tensorflow_datasets as tfds

    # Whoever opens an accelerator first keeps it, and that must be JAX.
    for _kind in "GPU", "TPU":
        if tf.config.list_physical_devices(_kind):
            tf.config.set_visible_devices([], _kind)

# Task name: TFDS dataset, and the field that holds its text.
STANDARD_TASKS = {
    "c4": ("c4/en:3.1.0", "text"),
    "wikipedia": ("wikipedia/20230601.en:1.0.0", "text"),
    "wiki40b": ("wiki40b/en:1.3.0", "text"),
    "pg19": ("pg19:0.1.1", "book_text"),
}
# Rates are shares of tokens: BERT read 2,500M words of Wikipedia and 800M of books.
STANDARD_MIXTURES = {"wikipedia_books": [("wikipedia", 25.0), ("pg19", 8.0)]}
_WIKI40B_MARKUP = r"\s*_(START_ARTICLE|START_SECTION|START_PARAGRAPH|NEWLINE)_\s*"


class FileSource(seqio.DataSource):
    """Text, JSON Lines or Parquet files, read exactly as `--data` reads them."""

    def __init__(self, path: str, config: DataConfig):
        self.files, self.config = find_files(path), config
        super().__init__(splits=self.files)
        # tf.data wraps an exception in its own. Keeping it lets the user see the plain message.
        self.error: UserError | None = None

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return False

    def list_shards(self, split: str) -> Sequence[str]:
        return [str(file) for file in self.files[split]]

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = False,
        seed: int | None = None,
        shard_info: Any = None,
        **_: Any,
    ) -> tf.data.Dataset:
        files = self.files[split]
        files = files[shard_info.index :: shard_info.num_shards] if shard_info else files

        def examples() -> Iterator[dict[str, str]]:
            try:
                yield from ({"text": document} for document in read_files(files, self.config))
            except UserError as error:
                self.error = error
                raise

        return tf.data.Dataset.from_generator(
            examples, output_signature={"text": tf.TensorSpec((), tf.string)}
        )


def add_file_task(
    name: str, path: paths.PathLike, preprocessors: Sequence[Any] = (), **settings: Any
) -> seqio.Task:
    """Registers a Task over a file, folder or glob. `settings` are those of `config.data`."""
    source = FileSource(str(path), DataConfig.of(**settings))
    return seqio.TaskRegistry.add(
        name, source=source, preprocessors=preprocessors, output_features={}
    )


def tfds_task(name: str, dataset: str, field: str) -> seqio.Task:
    """A Task over a TFDS dataset that is already built, in `TFDS_DATA_DIR`."""

    def keep_text(examples: tf.data.Dataset) -> tf.data.Dataset:
        key = find_field(examples.element_spec, field, f"tfds:{dataset}")
        examples = examples.map(lambda example: {"text": example[key]})
        if dataset.startswith("wiki40b"):
            return examples.map(
                lambda x: {"text": tf.strings.regex_replace(x["text"], _WIKI40B_MARKUP, "\n")}
            )
        return examples

    source = seqio.TfdsDataSource(dataset, _data_dir(), read_only=True)
    return seqio.Task(name, source=source, preprocessors=[keep_text], output_features={})


def register_standard_tasks() -> None:
    """A user's own Task or Mixture of the same name is left in place."""
    for name, (dataset, field) in STANDARD_TASKS.items():
        if name not in seqio.TaskRegistry.names():
            seqio.TaskRegistry.add_provider(name, tfds_task(name, dataset, field))
    for name, rates in STANDARD_MIXTURES.items():
        if name not in seqio.MixtureRegistry.names():
            seqio.MixtureRegistry.add(name, rates)


def open_corpus(source: str, config: DataConfig) -> list[Source]:
    """`source` is `tfds:NAME`, `seqio:NAME`, or `seqio:MODULE:NAME` to import MODULE first."""
    scheme, _, name = source.partition(":")
    if scheme == "tfds":
        return [_source(_task_for_dataset(name, config), 1.0, config, None)]
    module, _, name = name.rpartition(":")
    definition = (
        paths.fingerprint(inspect.getsource(paths.import_user_module(module))) if module else None
    )
    register_standard_tasks()
    known = sorted([*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()])
    if name not in known:
        raise UserError(
            f"No seqio Task or Mixture is named {name!r}; there are {', '.join(known)}. "
            "For one of your own, write seqio:my_tasks.py:NAME."
        )
    provider = seqio.get_mixture_or_task(name)
    if isinstance(provider, seqio.Task):
        return [_source(provider, 1.0, config, definition)]
    rates = {
        task: provider.get_rate(task) for task in sorted(provider.tasks, key=lambda task: task.name)
    }
    return [_source(task, rate, config, definition) for task, rate in rates.items() if rate > 0]


def _task_for_dataset(name: str, config: DataConfig) -> seqio.Task:
    family = re.split("[/:]", name)[0]
    default, field = STANDARD_TASKS.get(family, (name, config.text_field))
    name = default if name == family else name
    field = field if config.text_field == DataConfig.of().text_field else config.text_field
    dataset, _, version = built_dataset(name).info.full_name.rpartition("/")
    return tfds_task(re.sub(r"\W", "_", dataset), f"{dataset}:{version}", field)


def built_dataset(name: str) -> Any:
    """Its builder, from the files alone: nothing is downloaded."""
    try:
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=_data_dir())
    except (tfds.core.registered.DatasetNotFoundError, ValueError):
        raise _not_built(name) from None


def _data_dir() -> str:
    return str(paths.resolve(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"))


def _not_built(name: str) -> UserError:
    return UserError(
        f"The TFDS dataset {name} is not in {_data_dir()}. Build "
        f"it with `tfds build {name}`, or set TFDS_DATA_DIR to the folder or bucket that holds it."
    )


def _source(task: seqio.Task, rate: float, config: DataConfig, definition: str | None) -> Source:
    try:
        files = {
            s: list(task.source.list_shards(s)) for s in ("train", "validation") if s in task.splits
        }
    except (tfds.core.registered.DatasetNotFoundError, ValueError) as error:
        if isinstance(task.source, seqio.TfdsDataSource):
            raise _not_built(task.source.tfds_dataset.name) from None
        raise UserError(f"The seqio Task {task.name} cannot be read: {error}") from None
    if not files.get("train"):
        raise UserError(f"The seqio Task {task.name} has no train split, or no files in it.")
    shards = [
        Shard(
            split, functools.partial(_read, task, split, seqio.ShardInfo(index, len(names)), config)
        )
        for split, names in files.items()
        for index in range(len(names))
    ]
    on_disk = [
        path for names in files.values() for path in map(paths.Path, names) if path.is_file()
    ]
    identity = [task.name, definition, files, describe_files(on_disk)]
    if isinstance(task.source, FileSource):
        identity.append(dataclasses.asdict(task.source.config))
    return Source(task.name, shards, identity, rate)


def _read(
    task: seqio.Task, split: str, shard: seqio.ShardInfo, config: DataConfig
) -> Iterator[str]:
    options = {"split": split, "shuffle": False, "shard_info": shard, "try_in_mem_cache": False}
    try:
        examples = task.get_dataset(None, seed=0, **options)
    except ValueError:  # seqio refuses a seed for a source function that takes none.
        examples = task.get_dataset(None, **options)
    field = _text_field(task, examples.element_spec, config.text_field)
    is_text = examples.element_spec[field].dtype == tf.string
    if not is_text and shard.index == 0:
        log.warning(
            "The Task %s yields ids. They are decoded with its vocabulary and tokenized again.",
            task.name,
        )
    try:
        for value in examples.map(lambda example: example[field]).as_numpy_iterator():
            text = (
                value.decode()
                if is_text
                else task.output_features[field].vocabulary.decode(value.tolist())
            )
            yield text.strip()
    except (tf.errors.OpError, UnicodeDecodeError) as error:
        cause = getattr(task.source, "error", None)
        raise cause or UserError(
            f"The Task {task.name} failed on shard {shard.index}: {error}"
        ) from None


def _text_field(task: seqio.Task, fields: Mapping[str, Any], wanted: str) -> str:
    for name in wanted, "text", "targets_pretokenized", "targets":
        if name in fields and (fields[name].dtype == tf.string or name in task.output_features):
            return name
    raise UserError(
        f"The seqio Task {task.name} yields {', '.join(fields)}, but no {wanted!r} or 'targets'. "
        "Name its text with --config.data.text_field=NAME."
    )
