"""How well an image-text model, with no adaptation, answers the same queries in other languages.

    python benchmarks/languages.py IMAGES CAPTIONS.csv [EXPERT]

A picture is relevant to a query when its English captions hold all of the query's English keywords. The
translations in languages.csv were written by a language model, and no speaker has checked them.
"""

import csv
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Piece, Sampling
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import MediaFile
from acp_retrieval.features.registry import find_expert


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def report(pictures: np.ndarray, descriptions: list[str], tower: Expert) -> None:
    """Prints each language's mean average precision. `descriptions` are each picture's captions, joined."""
    queries = read_rows(Path(__file__).with_suffix(".csv"))
    keywords = [query.pop("keywords").split() for query in queries]
    relevant = [
        [all(re.search(rf"\b{word}(e?s)?\b", text, re.IGNORECASE) for word in words) for text in descriptions]
        for words in keywords
    ]
    is_phrase = np.array([len(words) > 1 for words in keywords])
    pictures = pictures / np.linalg.norm(pictures, axis=1, keepdims=True)
    print(f"| Language | {sum(~is_phrase)} words, mAP | {sum(is_phrase)} phrases, mAP |\n|---|---|---|")
    for language in queries[0]:
        scores = encode.encode_texts([query[language] for query in queries], tower, "auto") @ pictures.T
        precision = 100 * np.array(list(map(average_precision_score, relevant, scores, strict=True)))
        print(f"| {language} | {precision[~is_phrase].mean():.0f} | {precision[is_phrase].mean():.0f} |")


def main(images: str, captions: str, name: str = "siglip2") -> None:
    expert = find_expert(name)
    if expert.text_tower is None:
        sys.exit(f"{name} is not an image-text model.")
    descriptions: dict[str, str] = defaultdict(str)
    for row in read_rows(Path(captions)):
        descriptions[row["image"]] += f" {row['caption']}"
    pieces = [Piece(MediaFile.at(Path(images, image)), video=False) for image in descriptions]
    pictures = [row[expert.name] for row in encode.encode_media(pieces, [expert], Sampling(), "auto")]
    report(np.stack(pictures), list(descriptions.values()), expert.text_tower)


if __name__ == "__main__":
    main(*sys.argv[1:])
