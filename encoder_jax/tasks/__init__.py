"""Downstream tasks: how examples become inputs and targets, and the loss over them."""

from encoder_jax.tasks.base import Item, Task, TaskBatch
from encoder_jax.tasks.choice import Choice
from encoder_jax.tasks.classification import Classification, Multilabel, Regression
from encoder_jax.tasks.span import Span
from encoder_jax.tasks.tagging import Tagging

__all__ = ["BY_KIND", "Item", "Task", "TaskBatch"]

BY_KIND: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "regression": Regression,
    "tagging": Tagging,
    "span": Span,
    "choice": Choice,
}
