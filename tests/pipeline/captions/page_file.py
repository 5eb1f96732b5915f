"""Typing and reading the page's captions without a server, and moving their pictures."""

from acp_retrieval.pipeline import teaching
from acp_retrieval.pipeline.captions.typed import read_typed
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.pointer import has_index, open_index
from acp_retrieval.pipeline.workflow import open_run, reindex


def save_caption(plan, name, text, replaces=""):
    """Caption an item of the index. Without an index, the id stands for the content."""
    items = open_index(plan, any_collection=True).items if has_index(plan) else []
    content = {item.id: item.content for item in items}[name] if items else name
    return teaching.save_caption(plan, items, name, content, text, replaces)


def read_captions(plan):
    found = {}
    for entry in read_typed(plan).entries():
        found.setdefault(entry.id, []).append(entry.text)
    return found


def swap(one, other):
    aside = one.rename(one.with_name("aside"))
    other.rename(one)
    aside.rename(other)


def index_again(plan):
    """Run `acp index`. Return the ids that each caption then describes, and the warnings."""
    with open_run(plan, Host()) as run:
        reindex(run)
    index = open_index(plan)
    found, ids = teaching.target_captions(plan, index.items), {}
    assert index.teaching.captions == found.fingerprint if index.teaching else not found.texts
    for text, rows in zip(found.texts, found.rows, strict=True):
        ids.setdefault(text, set()).update(index.item(row).id for row in rows)
    return ids, " ".join(found.warnings)
