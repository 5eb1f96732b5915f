from hypothesis import given
from hypothesis import strategies as st

from acp_retrieval.pipeline.captions.entries import Entry
from acp_retrieval.pipeline.catalogue import sample, scanner
from acp_retrieval.pipeline.findings import check
from tests.pipeline.catalogue.folders import catalogue_of, configure, put


def captioned(files, each, text=lambda file, n: f"caption {n} of {file}", name="{}.jpg"):
    return {
        name.format(file): [Entry(str(file), text(file, n)) for n in range(each)] for file in range(files)
    }


def texts(drawn):
    return sorted(entry.text for entries in drawn.paired.values() for entry in entries), drawn.unpaired


def test_a_small_source_is_used_whole():
    assert sample.draw_source(captioned(sample.PICTURES, sample.CAPTIONS // sample.PICTURES)) is None


@given(st.integers(2, 10), st.integers(1, 4))
def test_the_draw_does_not_grow_with_the_source_and_ignores_names(times, each):
    files = times * sample.PICTURES
    drawn = sample.draw_source(captioned(files, each))
    assert len(drawn.paired) == sample.PICTURES
    assert sum(map(len, texts(drawn))) == drawn.counts.captions == min(sample.CAPTIONS, files * each)
    assert all(entry.text.endswith(f" {name[:-4]}") for name in drawn.paired for entry in drawn.paired[name])
    assert texts(sample.draw_source(captioned(files, each, name="other/{}.png"))) == texts(drawn)


def test_captions_that_are_class_labels_give_every_class():
    drawn = sample.draw_source(
        captioned(20 * sample.PICTURES, 1, lambda file, n: f"class {file // sample.PICTURES}")
    )
    assert len(set(texts(drawn)[0])) == 20


def test_only_drawn_files_are_opened_unless_the_method_gains_from_all(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "PICTURES", 3)
    monkeypatch.setattr(sample, "CAPTIONS", 7)
    opened, real = [], scanner._hash
    monkeypatch.setattr(scanner, "_hash", lambda *given: opened.append(given) or real(*given))
    put(tmp_path / "source", [f"{n}.jpg" for n in range(20)])
    put(
        tmp_path,
        {"target/t.jpg": "t", "s.csv": "image,caption\n" + "".join(f"{n}.jpg,c{n}\n" for n in range(20))},
    )
    source = {"media": "source", "captions": "s.csv"}

    def used(**keys):
        found = catalogue_of(configure(tmp_path, source=source, **keys)).source
        return len(found.items), len(found.unpaired)

    assert (used(), len(opened)) == ((3, 4), 4)
    assert used(whole_source=True) == used(preset="compact") == (20, 0)
    findings = check(configure(tmp_path, source=source))
    assert (findings.source.items, findings.usage.pictures, findings.usage.captions) == (20, 4, 7)
    assert any("only 3 items and 7 captions" in note for note in findings.notes)
