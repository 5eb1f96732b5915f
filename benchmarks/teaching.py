"""What a few captions of the target add, by their number and by how they are chosen.

python benchmarks/teaching.py CONFIG [--classes '[a-z]+'] [--counts 1 21 105] [--splits 5] [--spreading]

CONFIG's `target.captions` must describe the whole target. That is split at random into halves. Some items of
one half are taught a caption each, and the other half's captions search the other half.
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.keels import fit_keels, keel_cosines
from acp_retrieval.models.scoring import Gallery, Scoring
from acp_retrieval.models.teaching.adapter import Examples, learn, with_marks
from acp_retrieval.models.teaching.choice import suggestions
from acp_retrieval.models.teaching.pca import PCA_ITEMS, Graph, finding, fit_pca, link, spread
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.extraction.extract import extract_texts
from acp_retrieval.pipeline.plan import load_plan
from acp_retrieval.pipeline.stages.index import INDEX
from acp_retrieval.pipeline.stages.teach import TEACH
from acp_retrieval.pipeline.teaching import distinct_rows, target_captions
from acp_retrieval.pipeline.workflow import open_run

MARKED = 10

Spreading = Callable[[Graph, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Target:
    scoring: Scoring
    gallery: Gallery
    graph: Graph
    classes: np.ndarray  # (N,) an item is relevant to the captions of its class
    texts: np.ndarray
    captions: np.ndarray  # (C, M)
    owners: np.ndarray


def load(config: str, classes: str | None) -> Target:
    with open_run(plan := load_plan(config), Host()) as run:
        index = run.ensure(INDEX)
        found, ranking = target_captions(plan, index.items), index.adapted
        (vectors,) = extract_texts(run.job(TEACH), found.texts, [plan.backbones.query_encoder]).product
        captions = ranking.model.embed_texts(vectors.read(found.texts))
    names = [re.findall(classes, item.id)[0] if classes else item.key for item in index.items]
    return Target(
        ranking.model.scoring,
        ranking.gallery,
        link(fit_pca(ranking.gallery.rows[distinct_rows(index.items)[:PCA_ITEMS]])),
        np.unique(names, return_inverse=True)[1],
        np.array(found.texts),
        captions,
        np.array([rows[0] for rows in found.rows]),
    )


def suggested(items: np.ndarray, half: np.ndarray, count: int) -> np.ndarray:
    return np.array(list(islice(suggestions(items, half, half[:0]), count)))


def nearest_keels(items: np.ndarray, half: np.ndarray, count: int) -> np.ndarray:
    keels = fit_keels(items[half], count, 0, "--counts")
    return half[np.unique(keel_cosines(keels, items[half]).argmax(axis=0))]


def at_random(items: np.ndarray, half: np.ndarray, count: int) -> np.ndarray:
    return half[:count]  # it is shuffled


def mean_precision(relevant: np.ndarray) -> float:
    """mAP in percent, from the relevance (Q, n) of each query's results in order."""
    precisions = relevant.cumsum(axis=1) / np.arange(1, relevant.shape[1] + 1)
    return 100 * np.mean((precisions * relevant).sum(axis=1) / np.maximum(relevant.sum(axis=1), 1))


def one_split(target: Target, seed: int, count: int, choose: Callable, spreading: Spreading) -> list[float]:
    """mAP, and the R@1 and R@10 of the caption's own item."""
    random, items = np.random.default_rng(seed), target.gallery.rows
    taught, tested = np.array_split(random.permutation(np.unique(target.owners)), 2)
    asked = np.isin(target.owners, tested)
    queries = target.captions[asked]
    if count:
        rows = choose(items, taught, count)
        own = [random.choice(np.flatnonzero(target.owners == row)) for row in rows]
        examples = Examples(target.texts[own], "en", target.captions[own], np.arange(len(rows)), items[rows])
        adapter = learn(target.graph.pca, examples, spreading(target.graph, examples.items))
        queries = adapter.apply(target.texts[asked], queries)
    results = tested[np.argsort(-target.scoring.scores(queries, target.gallery.take(tested)), axis=1)]
    right = results == target.owners[asked, None]
    relevant = target.classes[results] == target.classes[target.owners[asked], None]
    return [mean_precision(relevant), *(100 * right[:, :top].any(axis=1).mean() for top in (1, 10))]


def marked(target: Target) -> list[float]:
    """The mAP of all but the first results, before and after those are marked."""
    items, orders = target.gallery.rows, []
    for query, owner in zip(target.captions[::5], target.owners[::5], strict=True):
        relevant = target.classes == target.classes[owner]
        seen, rest = np.split(np.argsort(-target.scoring.scores(query[None], target.gallery)[0]), [MARKED])
        moved = with_marks(target.graph.pca, query, items[seen[relevant[seen]]], items[seen[~relevant[seen]]])
        scores = target.scoring.scores(moved[None], target.gallery)[0]
        orders.append([relevant[rest], relevant[rest[np.argsort(-scores[rest])]]])
    return [mean_precision(order) for order in np.stack(orders, axis=1)]


def unspread(graph: Graph, items: np.ndarray) -> np.ndarray:
    return finding(graph.pca, items, np.zeros((len(items), len(graph.nodes)), np.float32))


def by_prototypes(graph: Graph, items: np.ndarray, lambda_t: float, lambda_mi: float) -> np.ndarray:
    """As the paper would: a prototype for each captioned item and each keel, over a learned encoder."""
    import torch

    from acp_retrieval.models.losses import keel_loss, mutual_information

    pca, temperature = graph.pca, 0.1
    points, own = (pca.directions(rows, 0) for rows in (pca.points, items - pca.mean))
    keels = unit(fit_keels(points, None, 0, "").centres)
    points, own, keels = map(torch.tensor, (points, own, keels))
    learned = [start.clone().requires_grad_() for start in (torch.eye(points.shape[1]), own, keels)]
    encoder, caption_prototypes, keel_prototypes = learned

    def assigned(rows: torch.Tensor, prototypes: torch.Tensor) -> torch.Tensor:
        cosines = torch.nn.functional.normalize(rows) @ torch.nn.functional.normalize(prototypes).T
        return (cosines / temperature).log_softmax(dim=1)

    optimiser = torch.optim.Adam(learned, 0.002)
    for _ in range(40):
        y_hat, a_hat = (assigned(points @ encoder, each) for each in (caption_prototypes, keel_prototypes))
        loss = -assigned(own @ encoder, caption_prototypes).diagonal().mean()
        loss = loss + lambda_t * keel_loss(assigned(points, keels), a_hat)
        loss = loss - lambda_mi * mutual_information(y_hat.exp(), a_hat.exp())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return finding(pca, items, y_hat.detach().exp().numpy().T)


CHOICES = {"suggest": suggested, "nearest k-means keels": nearest_keels, "random": at_random}
SPREADINGS: dict[str, Spreading] = {
    "no spreading": unspread,
    "prototypes": partial(by_prototypes, lambda_t=0, lambda_mi=0),
    "prototypes + L_t": partial(by_prototypes, lambda_t=1, lambda_mi=0),
    "prototypes + L_mi": partial(by_prototypes, lambda_t=0, lambda_mi=1),
    "prototypes + L_t + L_mi": partial(by_prototypes, lambda_t=1, lambda_mi=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--classes", help="finds an item's class in its id; without it each is its own")
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 5, 10, 21, 42, 105])
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--spreading", action="store_true", help="vary that, and not the choice")
    options = parser.parse_args()
    target = load(options.config, options.classes)

    def over_splits(count: int, choose: Callable, spreading: Spreading) -> np.ndarray:
        return np.array([one_split(target, seed, count, choose, spreading) for seed in range(options.splits)])

    def show(count: int, name: str, figures: np.ndarray, sign: str) -> None:
        cells = (
            f"{mean:{sign}.1f} ± {std:.1f}" for mean, std in zip(figures.mean(0), figures.std(0), strict=True)
        )
        print(f"| {count} | {name} | {' | '.join(cells)} |", flush=True)

    ways = {name: (choose, spread) for name, choose in CHOICES.items()}
    if options.spreading:
        ways = {name: (suggested, each) for name, each in (SPREADINGS | {"propagation": spread}).items()}
    print("| Captions | | mAP | R@1 | R@10 |\n|---|---|---|---|---|")
    show(0, "", untaught := over_splits(0, at_random, spread), "")
    for count in options.counts:
        for name, way in ways.items():
            show(count, name, over_splits(count, *way) - untaught, "+")
    if options.classes:
        print(
            "\nMarking the first {} takes the rest's mAP from {:.1f} to {:.1f}.".format(
                MARKED, *marked(target)
            )
        )


if __name__ == "__main__":
    main()
