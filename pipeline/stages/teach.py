"""The teach stage: a query adapter and tags from the user's vocabulary and captions, and a verdict."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from acp_retrieval.models.arrays import blocks, unit
from acp_retrieval.models.scoring import item_rows
from acp_retrieval.models.structure import SAMPLE_ITEMS, Graph, fit_graph
from acp_retrieval.models.teaching import validation
from acp_retrieval.models.teaching.adapter import QueryAdapter, save_adapter
from acp_retrieval.models.teaching.learning import Evidence, learn
from acp_retrieval.models.teaching.tags import Tagger
from acp_retrieval.models.teaching.terms import ANY_TERM, PROMPTS, shortlist, visual_keels
from acp_retrieval.models.teaching.words import is_term, language_of, term_key
from acp_retrieval.pipeline import inputs
from acp_retrieval.pipeline.captions.entries import Span
from acp_retrieval.pipeline.engine.cache import write_json
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.portable import PortableModel
from acp_retrieval.pipeline.search.index import ADAPTER, CAPTIONED, TAGGER, TAGS, VERDICT, Index, Teaching
from acp_retrieval.pipeline.search.rank import Ranking
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.teaching import TargetCaptions, distinct_rows, target_captions
from acp_retrieval.pipeline.verdict import FEWEST_TO_MEASURE, verdict
from acp_retrieval.pipeline.vocabulary import read_terms

# Each held-out caption is a search of the whole target, so a large target tries fewer.
_HELD_OUT, _HELD_OUT_SCORES = (200, 1000), 200_000_000

Embed = Callable[[list[str]], np.ndarray]


def _teach(job: Job, index: Index) -> Outcome[Index]:
    index, captions = replace(index, hashes=job.hashes), target_captions(job.plan, index.items)
    vocabulary = read_terms(job.plan)
    if (model := job.plan.model) and model.taught and vocabulary == model.vocabulary and not captions.texts:
        outcome = job.cached(len(index), partial(_adopt, model, index, captions), model.checksum)
        return outcome.giving(replace(index, teaching=Teaching(outcome.product)))
    if not (texts := vocabulary + captions.texts):
        return Outcome(index, 0, 0)
    encoders = [index.backbone(index.card.query_encoder)]
    (vectors,) = extract_texts(job, texts, encoders).product

    def embed(some: list[str]) -> np.ndarray:
        (extracted,) = extract_texts(job, texts + some, encoders).product
        return index.untaught.model.embed_texts(extracted.read(some))

    def build(folder: Path) -> None:
        ranking, groups = index.untaught, [rows for rows, _ in captions.subjects()[0]]
        sample = item_rows(ranking, np.array(distinct_rows(index.items)[:SAMPLE_ITEMS]))
        graph = fit_graph(sample, ranking.model.scoring.scene_reach)
        evidence = gather_evidence(ranking, graph, vocabulary, captions, embed)
        keels = visual_keels(graph.structure)
        adapter, tagger = learn(graph, keels, evidence, ranking.model.scoring)
        save_adapter(adapter, folder / ADAPTER)
        job.progress(1, 3)
        if evidence.terms:
            (folder / TAGGER).write_bytes(save({k: np.ascontiguousarray(v) for k, v in vars(tagger).items()}))
            (folder / TAGS).write_bytes(save(_tags(index, tagger)))
        job.progress(2, 3)
        enough = len(groups) >= FEWEST_TO_MEASURE
        found = _cross_validate(index, graph, keels, evidence, adapter, groups) if enough else None
        write_json(folder / VERDICT, verdict(len(captions.texts), len(groups), len(index), found))
        captioned = {"fingerprint": captions.fingerprint, "rows": captions.captioned(), "subjects": groups}
        write_json(folder / CAPTIONED, captioned | {"vocabulary": vocabulary, "terms": evidence.terms})
        job.progress(3, 3)

    outcome = job.cached(len(texts), build, vocabulary, captions.fingerprint, vectors.fingerprint(texts))
    return outcome.giving(replace(index, teaching=Teaching(outcome.product)))


def _adopt(model: PortableModel, index: Index, captions: TargetCaptions, folder: Path) -> None:
    """Use what an exported model was taught as it is, and tag this collection with it."""
    model.unpack((ADAPTER, TAGGER), folder)
    if (folder / TAGGER).exists():
        (folder / TAGS).write_bytes(save(_tags(index, Tagger(**load_file(folder / TAGGER)))))
    write_json(folder / VERDICT, verdict(0, 0, len(index), None))
    captioned = {"fingerprint": captions.fingerprint, "rows": [], "subjects": []}
    write_json(folder / CAPTIONED, captioned | {"vocabulary": model.vocabulary, "terms": model.terms})


def gather_evidence(
    ranking: Ranking, graph: Graph, vocabulary: list[str], captions: TargetCaptions, embed: Embed
) -> Evidence:
    """Embed all that the user has given. A short caption is a term, and labels its item with it."""
    spellings: dict[str, str] = {}
    for text in (*vocabulary, *filter(is_term, captions.texts)):
        spellings.setdefault(term_key(text), text)
    terms, numbers = list(spellings.values()), {key: number for number, key in enumerate(spellings)}
    labels = np.array([numbers.get(term_key(text), -1) for text in captions.texts], np.int64)
    term_embeddings, caption_embeddings = np.split(embed(terms + captions.texts), [len(terms)])
    # Prompts triple the text model's work, so only the terms that get a prototype have them.
    fitted = shortlist(graph, term_embeddings, labels[labels >= 0])
    named = [*(terms[number] for number in fitted), ANY_TERM]
    prompted = embed([prompt.format(term) for prompt in PROMPTS for term in named])
    prompted = prompted.reshape(len(PROMPTS), len(named), -1)
    means = unit(prompted.sum(axis=0))
    term_embeddings[fitted] = means[:-1]
    subjects, owners = captions.subjects()
    items = np.array([_embedding(ranking, *subject) for subject in subjects], np.float32)
    return Evidence(
        language=language_of(vocabulary + captions.texts),
        terms=terms,
        term_embeddings=term_embeddings,
        fitted=fitted,
        prompted=prompted[:, :-1],
        any_term=means[-1],
        captions=captions.texts,
        caption_embeddings=caption_embeddings,
        labels=labels,
        owners=np.array(owners, np.int64),
        items=items.reshape(-1, ranking.model.width),
    )


def _embedding(ranking: Ranking, rows: list[int], span: Span | None) -> np.ndarray:
    """The mean (M,) of the frames of `rows` within `span`, or else of those items as wholes."""
    taken = ranking.take(np.array(rows))
    if span:
        times = np.concatenate([ranking.frame_times(row) for row in rows])
        if (within := (span[0] <= times) & (times <= span[1])).any():
            return taken.frames[within].mean(axis=0)
    return taken.rows.mean(axis=0)


def _tags(index: Index, tagger: Tagger) -> dict[str, np.ndarray]:
    """The `choices` and `confidences` of every item. A video is tagged as a whole, or window by window."""
    ranking, rows = index.untaught, np.arange(len(index))
    parts = [
        tagger.choose(item_rows(ranking, rows[block])) for block in blocks(len(rows), ranking.model.width)
    ]
    choices, confidences = map(np.concatenate, zip(*parts, strict=True))
    return {"choices": choices, "confidences": confidences}


def _cross_validate(
    index: Index,
    graph: Graph,
    keels: np.ndarray,
    evidence: Evidence,
    adapter: QueryAdapter,
    groups: list[list[int]],
) -> validation.Comparison:
    """Rank held-out captions, taught and untaught. `groups` holds each captioned item's rows."""
    ranking, limit = index.untaught, int(np.clip(_HELD_OUT_SCORES // len(index), *_HELD_OUT))
    model, folds = ranking.model, []
    for held, others in validation.held_out(evidence, limit):
        texts, embedded = [evidence.captions[at] for at in held], evidence.caption_embeddings[held]
        queries = model.with_feedback(texts, embedded)
        taught, _ = learn(graph, keels, others, model.scoring)
        folds.append((held, queries, taught.apply(texts, embedded, queries, model.scoring)))
    held, *sides = map(np.concatenate, zip(*folds, strict=True))
    own = [groups[owner] for owner in evidence.owners[held]]
    alike = validation.also_right(adapter, evidence, held)
    excused = [[row for item in items for row in groups[item]] for items in alike]
    before, after = (validation.own_ranks(ranking.scan, queries, own, excused) for queries in sides)
    return validation.compare(before, after, evidence.owners[held])


TEACH = Stage(
    "teach",
    version=4,
    reads=(inputs.TEACHING, inputs.VOCABULARY),
    watches=(inputs.TARGET_CAPTIONS, inputs.VOCABULARY_FILES),
    after=(INDEX,),
    work=_teach,
    applies=Plan.teaches,
)
