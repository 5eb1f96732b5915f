"""One-word queries for the accuracy benchmark, and the items that are relevant to each."""

import csv
import re
from collections import Counter, defaultdict
from pathlib import Path

MIN_RELEVANT = 8
# Picked by a language model from the most frequent words in the captions of COCO and MSR-VTT.
_NOUNS = """
airplane airport animal apple audience baby bag ball banana band baseball basketball bat bathroom beach bear
bedroom bench bicycle bike bird boat book bottle bowl boy bridge broccoli building bus cake camera car cartoon
cat cellphone chair chef chicken child city classroom clock coffee computer couch cow crowd cup curtain desk
dinner dish dog door dress drink elephant face fashion fence field fish floor flower food football forest
frisbee fruit game giraffe girl grass guitar gun hair hand hat hill horse house hydrant interview jacket jet
judge kitchen kite knife lake laptop luggage makeup man meal meat minecraft mirror motorcycle mountain movie
music night ocean pan paper park phone pillow pizza plane plate player pot race racket refrigerator reporter
river road rock room runway sandwich school screen sheep shirt shower sidewalk sign sink skateboard skier sky
snow soccer spongebob sport stage store stove street suit surfboard surfer table television tennis tie toilet
tower toy traffic train tree truck umbrella vase vegetable vehicle wall water wave window wine woman wrestler
zebra
"""
_IRREGULAR = {"man": "men", "woman": "women", "child": "children", "baby": "babies", "city": "cities"}
_UCM_SPACED = (
    "baseball diamond",
    "dense residential",
    "golf course",
    "medium residential",
    "mobile home park",
    "parking lot",
    "sparse residential",
    "storage tanks",
    "tennis court",
)

Relevant = dict[str, list[str]]  # the files that are right for each query


def by_captions(captions: Path, mentions: int) -> Relevant:
    """A file is relevant to a noun if `mentions` of its `captions` have the noun or its plural."""
    forms = {form: n for n in _NOUNS.split() for form in (n, f"{n}s", f"{n}es", _IRREGULAR.get(n, n))}
    counts: Counter[tuple[str, str]] = Counter()
    with captions.open() as file:
        for row in csv.DictReader(file):
            nouns = {forms[word] for word in re.findall("[a-z]+", row["caption"].lower()) if word in forms}
            counts.update((noun, row.get("image") or row["video"]) for noun in nouns)
    relevant = defaultdict(list)
    for (noun, name), count in sorted(counts.items()):
        if count >= mentions:
            relevant[noun].append(name)
    return {noun: names for noun, names in relevant.items() if len(names) >= MIN_RELEVANT}


def by_class(images: Path) -> Relevant:
    """UCM's file names begin with their class."""
    spaced = {name.replace(" ", ""): name for name in _UCM_SPACED}
    relevant = defaultdict(list)
    for path in sorted(images.iterdir()):
        name = path.stem.rstrip("0123456789")
        relevant[spaced.get(name, name)].append(path.name)
    return dict(relevant)
