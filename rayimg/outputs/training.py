"""What `Loader` and `ImageDataset` share: which samples give items, their classes, and torch's axis order."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rayimg import columns
from rayimg.errors import Error, warn
from rayimg.options import Keywords, Options, parse
from rayimg.pipeline.job import Job, record_batches
from rayimg.pipeline.policy import ErrorPolicy
from rayimg.pipeline.products import Product
from rayimg.pipeline.samples import SampleTable
from rayimg.progress import progress_bar

_MOST_CLASSES = 10_000_000


def training_options(user: str, keywords: Keywords) -> Options:
    options = parse(keywords)
    if options.pixels != "decoded":
        raise Error(f'{user} gives decoded pixels. Use rayimg.stream for pixels="{options.pixels}".')
    if options.on_error == "record":
        raise Error(f'{user} has nowhere to record an error. Use on_error="skip" or "raise".')
    return replace(options, transform=options.transform and _ChannelsLast(options.transform))


@dataclass(frozen=True)
class _ChannelsLast:
    """A transform whose torch tensors, which have their channels first, are given in rayimg's order."""

    transform: Callable[[np.ndarray], np.ndarray]

    def __call__(self, image: np.ndarray) -> np.ndarray:
        result = self.transform(image)
        is_tensor = any(kind.__module__ == "torch" for kind in type(result).__mro__)
        if is_tensor and result.ndim >= 3 and 1 <= result.shape[0] <= 4 < result.shape[-1]:
            return np.moveaxis(np.asarray(result), 0, -1)
        return result


def places_with_rows(job: Job, products: tuple[Product, ...] = ()) -> np.ndarray:
    """Which of the job's samples give a row. Only a file's content tells whether it is an image."""
    samples = job.samples
    places = columns.numbers(np.arange(len(samples)))  # a source table's ids may repeat
    numbered = replace(samples, columns=samples.columns.drop_columns("id").append_column("id", places))
    spec, policy = replace(job.spec.only(["id"]), products=products), ErrorPolicy(samples, job.spec.on_error)
    with progress_bar(job.options.progress, len(samples), "files") as advance:
        batches = record_batches(numbered, spec, job.storage(), policy, 1024, advance)
        kept = np.concatenate([np.empty(0, np.int64), *(np.from_dlpack(batch["id"]) for batch in batches)])
    policy.report(warn)
    return kept


def class_names(samples: SampleTable) -> list[str]:
    """The name of each id. A source table keeps its own ids, which a filter may have left with gaps."""
    pairs = set(
        zip(samples.columns["label_id"].to_pylist(), samples.columns["label"].to_pylist(), strict=True)
    )
    pairs = {(number, name) for number, name in pairs if number is not None and name is not None}
    if pairs <= set(enumerate(samples.classes)):
        return list(samples.classes)
    names = dict(pairs)
    is_one_to_one = len(pairs) == len(names) == len(set(names.values()))
    if not is_one_to_one or min(names) < 0 or max(names) > _MOST_CLASSES:
        raise Error(
            f"{samples.source}: its label_id does not number its labels. Drop that column, or pass `classes`."
        )
    return [names.get(number, f"(unused {number})") for number in range(max(names) + 1)]
