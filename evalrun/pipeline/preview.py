"""What can be said with no call: the plan of a dry run, and the health of a dataset."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

from evalrun.core.errors import count, listing
from evalrun.core.jsontext import dumps
from evalrun.data.cells import is_blank
from evalrun.data.selection import input_key
from evalrun.pipeline.execute import uncached
from evalrun.pipeline.prepare import Job
from evalrun.providers.batch import open_jobs
from evalrun.providers.model import GUESSED_OUTPUT, Model
from evalrun.records import Example
from evalrun.reports.blocks import Block, Code, Table, Text, dollars
from evalrun.stats.basic import wilson

SHOWN = 10  # findings of one kind


def _opening(job: Job) -> Iterator[Block]:
    run = job.outline
    split = f" of the {run.split} split" if run.split else ""
    yield Text(
        f"{run.title}: {count(len(job.examples), 'example')}{split}, from {job.dataset.name}", "strong"
    )
    missing = (model.endpoint.missing for model in job.session.models if model.endpoint.missing)
    for note in (*run.notes, *(f"Before a run: {reason}" for reason in dict.fromkeys(missing))):
        yield Text(note, "warn")


def dry_run(job: Job) -> Iterator[Block]:
    yield from _opening(job)
    model, asked = job.provider, [example for example in job.examples if example.row not in job.unasked]
    if not isinstance(model, Model):
        yield Text(f"The {job.config.classifier.provider} provider makes no API call of evalrun's.")
    else:
        if job.outline.split == "holdout" and not job.options.reveal:
            yield Text("The first request holds holdout text. --reveal shows it.")
        elif asked:
            body = json.dumps(json.loads(model.request(asked[0].input, 0).body), indent=2, ensure_ascii=False)
            yield Code(f"First request: POST {model.endpoint.shown}{model.wire.path}", body)
        needed, cached = uncached(job, model)
        job.session.cache.close()
        if job.options.batch and (
            pending := needed.keys() & {key for one in open_jobs(model) for key in one.keys}
        ):
            needed = {key: request for key, request in needed.items() if key not in pending}
            yield Text(f"Already submitted in a batch: {len(pending):,}", gap=True)
        most = "at most " if job.early else ""
        yield Text(f"Calls needed: {most}{len(needed):,} ({cached:,} cached)", gap=True)
        if model.price:
            cost = sum(
                model.price.cost(model.guess_usage(one, batch=job.options.batch)) for one in needed.values()
            )
            yield Text(
                f"Estimated cost: {dollars(cost)}, at 4 bytes to an input token and {GUESSED_OUTPUT} tokens "
                "to a reply. Thinking costs more."
            )
        else:
            yield Text("Estimated cost: unknown, since the model has no listed price. Set classifier.price.")
    if any(judge is not model for judge in job.session.models):
        yield Text("A judge adds a call for each value that it grades, which depends on the answers.")


def health(job: Job) -> Iterator[Block]:
    yield from _opening(job)
    task, dataset = job.outline.task, job.dataset
    gold = Counter(task.gold(example) for example in job.examples)
    if task.label_field:
        held = Counter(task.gold(example) for example in dataset.examples if dataset.holdout[example.row])
        rows = [
            [label, f"{gold[label]:,}", f"{gold[label] / gold.total():.1%}", f"{held[label]:,}"]
            for label in task.all_labels
        ]
        width = 4 if job.outline.split else 3
        yield Table("", ["label", "rows", "share", "holdout"][:width], [row[:width] for row in rows])
        commonest = max(task.labels, key=lambda label: gold[label])
        if scored := gold.total() - gold[task.reject_label]:
            yield Text(f"Baseline: {gold[commonest] / scored:.3f} (always '{commonest}')", gap=True)
    if blank := [one for one in dataset.examples if all(map(is_blank, one.input.values()))]:
        places = listing(dataset.numbers[example.row] for example in blank)
        yield Text(f"Empty inputs ({len(blank):,}): {dataset.place}{places}", "warn")
    for finding in (*_duplicates(job), *_thin_labels(job, gold)):
        yield Text(finding, "warn")


def _duplicates(job: Job) -> Iterator[str]:
    """Named by place and not by text, which may belong to the holdout."""
    dataset, groups = job.dataset, defaultdict[str, list[Example]](list)
    for example in dataset.examples:
        groups[input_key(example.input)].append(example)
    repeated = [group for group in groups.values() if len(group) > 1]
    kinds = {
        "Duplicate inputs, which count more than once": repeated,
        "Equal inputs with different labels, a conflict that no classifier can satisfy": [
            group for group in repeated if len({dumps(example.expected) for example in group}) > 1
        ],
        "Inputs in both dev and holdout, which makes the holdout no fair test": [
            group for group in repeated if len({dataset.holdout[example.row] for example in group}) > 1
        ],
    }
    for kind, found in kinds.items():
        if found:
            yield f"{kind} ({len(found):,}):"
            for group in found[:SHOWN]:
                yield f"  {dataset.place}{listing(dataset.numbers[example.row] for example in group)}"


def _thin_labels(job: Job, gold: Counter[str | None]) -> Iterator[str]:
    task, thin = job.outline.task, []
    labels = {f"recall.{label}": label for label in task.labels} | {"rejection_recall": task.reject_label}
    for threshold in job.outline.thresholds:
        if threshold.metric in labels and threshold.min:
            rows = gold[label := labels[threshold.metric]]
            if not rows or wilson(1, rows)[0] < threshold.min:
                thin.append(f"{label} ({count(rows, 'row')}, needs {threshold.min:g})")
    if thin:
        yield (
            "Too few rows for the threshold to mean anything, since even a perfect score would not show "
            f"that it is met: {listing(thin, SHOWN)}. Add rows."
        )
