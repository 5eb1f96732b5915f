"""What adapting to the target itself gains: from nothing, a vocabulary, labels, captions and marks.

python -m benchmarks.teaching DATA WORK [--parts given imperfect ablation tags marks travel near captions]

There is no source. docs/benchmarks.md describes DATA and each table.
"""

import argparse
import csv
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import wordfreq

from acp_retrieval.models.feedback import Feedback
from acp_retrieval.models.scoring import Gallery
from acp_retrieval.models.structure import SAMPLE_ITEMS, Graph, fit_graph
from acp_retrieval.models.teaching.adapter import QueryAdapter, with_marks
from acp_retrieval.models.teaching.choice import suggestions
from acp_retrieval.models.teaching.learning import learn
from acp_retrieval.models.teaching.tags import Tags
from acp_retrieval.models.teaching.terms import visual_keels
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.plan import load_plan
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.teach import TEACH, Embed, gather_evidence
from acp_retrieval.pipeline.teaching import TargetCaptions, distinct_rows
from acp_retrieval.pipeline.workflow import open_run
from benchmarks import words

FAR = {"ucm": "area", "eurosat": "area", "grocery": "product", "dtd": "texture", "neu": "defect"}
# The file and column of the sentences, and how many of an item's captions must have a word.
NEAR = {"coco": ("captions.csv", "caption", 1), "msrvtt": ("MSRVTT_JSFUSION_test.csv", "sentence", 3)}
LABELLED, MARKED, MANY_TERMS, DRAWS = 20, 10, 5000, 3

Row = dict[str, float]  # the figures of one set, by name


@dataclass(frozen=True)
class Taught:
    adapter: QueryAdapter
    tags: Tags

    def tagged(self) -> np.ndarray:
        """Each item's tag as text, which is empty where no term fits."""
        return np.array([*self.tags.terms, ""])[self.tags.best]


@dataclass(frozen=True)
class Target:
    """Some `rows` of an index, in a random order, adapted as if they were the whole target."""

    name: str
    ranking: Ranking
    embed: Embed
    rows: np.ndarray
    files: np.ndarray
    labels: np.ndarray  # empty texts for a near set

    def take(self, items: np.ndarray) -> Target:
        return replace(self, rows=self.rows[items], files=self.files[items], labels=self.labels[items])

    @cached_property
    def kinds(self) -> list[str]:
        return sorted(set(self.labels.tolist()))

    @cached_property
    def gallery(self) -> Gallery:
        return self.ranking.take(self.rows)

    @cached_property
    def graph(self) -> Graph:
        return fit_graph(self.gallery.rows[:SAMPLE_ITEMS], self.ranking.model.scoring.scene_reach)

    @cached_property
    def keels(self) -> np.ndarray:
        return visual_keels(self.graph.structure)

    def teach(
        self, vocabulary: list[str], captions: dict[int, str] | None = None, keels: np.ndarray | None = None
    ) -> Taught:
        captions = captions or {}
        rows = [[self.rows[item]] for item in captions]
        given = TargetCaptions(list(captions.values()), rows, [None] * len(rows), {})
        evidence = gather_evidence(self.ranking, self.graph, vocabulary, given, self.embed)
        keels = self.keels if keels is None else keels
        adapter, tagger = learn(self.graph, keels, evidence, self.ranking.model.scoring)
        return Taught(adapter, Tags(list(evidence.terms), *tagger.choose(self.gallery.rows)))

    def queries(self, texts: list[str], taught: Taught | None = None) -> np.ndarray:
        embedded, model = self.embed(texts), self.ranking.model
        queries = Feedback(self.graph.structure, model.feedback.weight).apply(texts, embedded, model.scoring)
        return taught.adapter.apply(texts, embedded, queries, model.scoring) if taught else queries

    def scores(self, queries: np.ndarray) -> np.ndarray:
        return self.ranking.model.scoring.scores(queries, self.gallery)

    def precision(self, queries: np.ndarray, kinds: Sequence[str], among: np.ndarray | None = None) -> float:
        """The mAP of one query for each of `kinds`, over all items or those `among`."""
        among = np.arange(len(self.rows)) if among is None else among
        return mean_precision(self.scores(queries)[:, among], np.array(kinds)[:, None] == self.labels[among])

    def suggested(
        self, count: int, taught: Taught | None = None, among: np.ndarray | None = None
    ) -> list[int]:
        among = np.arange(len(self.rows)) if among is None else among
        confidences = taught.tags.confidences[:, 0] if taught else None
        return list(islice(suggestions(self.gallery.rows, among, among[:0], confidences), count))


def mean_precision(scores: np.ndarray, relevant: np.ndarray) -> float:
    """mAP in percent, from the `scores` (Q, n) of items and whether they are `relevant` (Q, n)."""
    hits = np.take_along_axis(relevant, np.argsort(-scores, axis=1), axis=1)[relevant.any(axis=1)]
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return 100 * np.mean((precisions * hits).sum(axis=1) / hits.sum(axis=1))


def read_pairs(path: Path, column: str) -> list[tuple[str, str]]:
    """Each row's file and its text in `column`."""
    with path.open() as file:
        return [(row.get("image") or f"{row['video_id']}.mp4", row[column]) for row in csv.DictReader(file)]


def open_target(stack: ExitStack, data: Path, work: Path, name: str, preset: str) -> Target:
    media = data / name / ("videos" if name == "msrvtt" else "images")
    path = work / f"{preset}-{name}-alone.yaml"
    path.write_text(json.dumps({"preset": preset, "store": "store-auto", "target": {"media": str(media)}}))
    host = Host(say=lambda line: print(line, file=sys.stderr))
    run = stack.enter_context(open_run(plan := load_plan(path), host))
    index, job, known = run.ensure(INDEX), run.job(TEACH), {}

    def embed(texts: list[str]) -> np.ndarray:
        if new := [text for text in texts if text not in known]:
            (vectors,) = extract_texts(job, new, [plan.backbones.query_encoder]).product
            known.update(zip(new, index.untaught.model.embed_texts(vectors.read(new)), strict=True))
        return np.array([known[text] for text in texts])

    rows = np.array(distinct_rows(index.items))
    files = [index.item(row).id for row in rows]
    labels = dict(read_pairs(data / name / "labels.csv", "label")) if name in FAR else defaultdict(str)
    return Target(name, index.untaught, embed, rows, np.array(files), np.array([labels[f] for f in files]))


def given(target: Target) -> Row:
    """The class names as queries, by what the user has given."""
    kinds, named = target.kinds, target.teach(target.kinds)
    row = {
        "zero-shot": target.precision(target.embed(kinds), kinds),
        "nothing": target.precision(target.queries(kinds), kinds),
        "the class names": target.precision(target.queries(kinds, named), kinds),
        "… tags right": 100 * np.mean(named.tagged() == target.labels),
    }
    for title, vocabulary, before in ("labels alone", [], None), ("the names and labels", kinds, named):
        chosen = target.suggested(LABELLED, before)
        taught = target.teach(vocabulary, {item: str(target.labels[item]) for item in chosen})
        rest = np.setdiff1d(np.arange(len(target.rows)), chosen)
        row[title] = target.precision(target.queries(kinds, taught), kinds, rest)
        row[f"… tags right, with {title}"] = 100 * np.mean((taught.tagged() == target.labels)[rest])
    return row


def flawed(target: Target) -> Iterator[tuple[str, Target, list[str], list[str]]]:
    """Yield imperfect cases: a title, the collection, the vocabulary, and the kinds that are searched for."""
    kinds = target.kinds
    for draw in range(DRAWS):
        order = np.random.default_rng(draw).permutation(kinds).tolist()
        for half in order[::2], order[1::2]:
            yield "half of the kinds named", target, half, half
            yield "the kinds left out", target, half, sorted(set(kinds) - set(half))
            yield "half of the terms absent", target.take(np.isin(target.labels, half)), kinds, half
        shares = dict(zip(order, np.geomspace(1, 0.1, len(kinds)), strict=True))
        members = [np.flatnonzero(target.labels == kind) for kind in kinds]
        kept = [own[: round(len(own) * shares[kind])] for kind, own in zip(kinds, members, strict=True)]
        yield "classes of 10 to 1", target.take(np.sort(np.concatenate(kept))), kinds, kinds
    for kind in order[:10]:
        yield "one term", target, [kind], [kind]
    common = [word for word in wordfreq.top_n_list("en", 2 * MANY_TERMS) if len(word) > 3 and word.isalpha()]
    yield f"{MANY_TERMS:,} terms", target, list(dict.fromkeys(kinds + common))[:MANY_TERMS], kinds


def imperfect(target: Target) -> Row:
    """Each case with its vocabulary, and zero-shot."""
    found = defaultdict(list)

    def measure(title: str, part: Target, taught: Taught, texts: list[str], kinds: list[str]) -> None:
        found[title].append(part.precision(part.queries(texts, taught), kinds))
        found[f"… zero-shot, {title}"].append(part.precision(part.embed(texts), kinds))

    for title, part, vocabulary, kinds in flawed(target):
        measure(title, part, part.teach(vocabulary), kinds, kinds)
    kinds, named = target.kinds, target.teach(target.kinds)
    with Path(__file__).with_name("synonyms.csv").open() as file:
        synonyms = {row["term"]: row["synonym"] for row in csv.DictReader(file) if row["term"] in kinds}
    rewordings = {
        "other number": [
            re.sub(r"(?<=ch)es$|s$", "", kind) if kind[-1] == "s" else f"{kind}s" for kind in kinds
        ],
        "“photos of …”": [f"photos of {kind}" for kind in kinds],
        "a noun added": [f"{kind} {FAR[target.name]}" for kind in kinds],
    }
    for title, texts in rewordings.items():
        measure(title, target, named, texts, kinds)
    measure("synonyms", target, named, list(synonyms.values()), list(synonyms))
    return {title: np.mean(figures) for title, figures in found.items()}


def ablation(target: Target) -> Row:
    """An item that is its own keel leaves plain InfoMax. With one keel there is no information to share."""
    kinds, count = target.kinds, len(target.keels)
    ways = {
        "the class names": target.keels,
        "… without keels": np.eye(count, dtype=np.float32),
        "… without mutual information": np.ones((count, 1), np.float32),
    }
    taught = {title: target.teach(kinds, keels=keels) for title, keels in ways.items()}
    return {title: target.precision(target.queries(kinds, each), kinds) for title, each in taught.items()}


def tags(target: Target) -> Row:
    """How often tags are right by their confidence, over whole and imperfect vocabularies together."""
    cases = [(target, target.kinds)] * DRAWS
    cases += [
        (part, terms) for title, part, terms, _ in flawed(target) if title.startswith(("half", "classes"))
    ]
    found = []
    for part, vocabulary in cases:
        taught = part.teach(vocabulary)
        likeliest = np.array(taught.tags.terms)[taught.tags.choices[:, 0]]
        unnamed = ~np.isin(part.labels, vocabulary)
        found.append([taught.tags.confidences[:, 0], likeliest == part.labels, unnamed, taught.tags.best < 0])
    confidences, right, unnamed, null = np.hstack(found)
    row = {}
    for low, high in (0, 0.2), (0.2, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1):
        within = (low <= confidences) & (confidences < high)
        row[f"right, at a confidence of {low} to {high}"] = 100 * right[within].mean()
    return row | {
        "null, where the kind is not named": 100 * null[unnamed > 0].mean(),
        "null, where it is": 100 * null[unnamed == 0].mean(),
    }


def near(target: Target, data: Path) -> Row:
    """Everyday photos and clips, where the vocabulary is the words that are searched for, or half of them."""
    file, column, mentions = NEAR[target.name]
    relevant = words.by_captions(data / target.name / "captions.csv", mentions)
    nouns, shown = list(relevant), np.array([np.isin(target.files, own) for own in relevant.values()])
    owners, sentences = map(list, zip(*read_pairs(data / target.name / file, column), strict=True))
    ways: dict[str, Callable[[list[str]], np.ndarray]] = {
        "zero-shot": target.embed,
        "nothing": target.queries,
        "a vocabulary": partial(target.queries, taught=target.teach(nouns)),
        "half a vocabulary": partial(target.queries, taught=target.teach(nouns[::2])),
    }
    row = {}
    for title, embed in ways.items():
        firsts = target.files[target.scores(embed(sentences)).argmax(axis=1)]
        row[f"{title}, R@1 of sentences"] = 100 * np.mean(firsts == owners)
        row[f"{title}, mAP of words"] = mean_precision(target.scores(embed(nouns)), shown)
    return row


def captions(target: Target, data: Path) -> Row:
    """Suggested items of one half get a sentence each, and the other half's sentences search that half."""
    owners, texts = map(
        np.array, zip(*read_pairs(data / target.name / "captions.csv", "caption"), strict=True)
    )
    kinds = target.labels if target.name in FAR else target.files
    kind_of, found = dict(zip(target.files, kinds, strict=True)), defaultdict(list)
    for draw in range(DRAWS):
        random = np.random.default_rng(draw)
        shown, tested = np.array_split(random.permutation(len(target.rows)), 2)
        asked = np.flatnonzero(np.isin(owners, target.files[tested]))
        relevant = np.array([kind_of[owner] for owner in owners[asked]])[:, None] == kinds[tested]
        for count in 0, 5, 21, 105:
            chosen = target.suggested(count, among=shown)
            written = {item: str(random.choice(texts[owners == target.files[item]])) for item in chosen}
            queries = target.queries(texts[asked].tolist(), target.teach([], written) if count else None)
            found[f"{count} captions"].append(mean_precision(target.scores(queries)[:, tested], relevant))
    return {title: np.mean(figures) for title, figures in found.items()}


def marks(target: Target) -> Row:
    """The mAP of all but each class name's first results, before and after those are marked."""
    items, found = target.gallery.rows, []
    for kind, query in zip(target.kinds, target.queries(target.kinds), strict=True):
        seen, rest = np.split(np.argsort(-target.scores(query[None])[0]), [MARKED])
        right = target.labels[seen] == kind
        if kind in target.labels[rest]:
            moved = with_marks(target.graph.structure, query, items[seen[right]], items[seen[~right]])
            found.append([target.precision(each[None], [kind], rest) for each in (query, moved)])
    return dict(zip(("before marks", "after marks"), np.mean(found, axis=0), strict=True))


def travel(target: Target, opened: Callable[[ExitStack, str], Target]) -> Row:
    """One half is searched with models that were adapted elsewhere, as exported ones are."""
    kinds, (here, there) = target.kinds, map(target.take, np.array_split(np.arange(len(target.rows)), 2))
    with ExitStack() as stack:
        queries = {
            "zero-shot": here.embed(kinds),
            "adapted to COCO": opened(stack, "coco").queries(kinds),
            "adapted to the other half": there.queries(kinds),
            "… with the class names": there.queries(kinds, there.teach(kinds)),
            "adapted here, with the class names": here.queries(kinds, here.teach(kinds)),
        }
    return {title: here.precision(each, kinds) for title, each in queries.items()}


def markdown(by_set: dict[str, Row], with_mean: bool) -> str:
    lines = [["", *by_set, *["mean"] * with_mean], ["---"] * (len(by_set) + 1 + with_mean)]
    for title in next(iter(by_set.values())):
        figures = [row[title] for row in by_set.values()]
        lines.append([title, *(f"{each:.1f}" for each in figures + [np.mean(figures)] * with_mean)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("work", type=Path, help="where features are kept")
    parser.add_argument("--parts", nargs="+", help="by default all")
    parser.add_argument("--sets", nargs="+", default=[*FAR, *NEAR])
    parser.add_argument("--preset", default="siglip2")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    def opened(stack: ExitStack, name: str) -> Target:
        return open_target(stack, options.data, options.work, name, options.preset)

    parts = {part.__name__: (part, list(FAR)) for part in (given, imperfect, ablation, tags, marks)}
    parts["travel"] = partial(travel, opened=opened), list(FAR)
    parts["near"] = partial(near, data=options.data), list(NEAR)
    parts["captions"] = partial(captions, data=options.data), ["ucm", "coco"]
    for title in options.parts or parts:
        measure, names = parts[title]
        by_set = {}
        for name in (name for name in names if name in options.sets):
            with ExitStack() as stack:
                by_set[name] = measure(opened(stack, name))
        if by_set:
            print(f"\n{title}\n\n{markdown(by_set, with_mean=names == list(FAR))}", flush=True)


if __name__ == "__main__":
    main()
