import threading

import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.commands.status import status
from acp_retrieval.pipeline.engine import shards
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.search.pointer import open_index
from acp_retrieval.pipeline.stages.features import SOURCE_FEATURES, TARGET_FEATURES
from acp_retrieval.pipeline.workflow import extract, open_run
from tests.image_text import write_image_text_model
from tests.pipeline.catalogue.folders import configure
from tests.projects import shape


def extracted(project, *overrides, host=None):
    with open_run(project.plan(*overrides), host or Host()) as run:
        extract(run)
    return run.ensure(SOURCE_FEATURES).domain, {result.name: result for result in run.results}


def counting_shards(ran):
    def run_shards(planned, tick):
        ran.extend(planned)
        return map(shards.extract_shard, planned)

    return Host(run_shards=run_shards)


def test_an_undecodable_file_is_listed_and_tried_again_only_once_it_changes(finished):
    broken = finished.folder / "target/broken.png"
    broken.write_bytes((finished.folder / "target/red-circle.png").read_bytes()[:100])
    ((name, reason),) = finished.run()["target-features"].failures
    assert (name, bool(reason)) == ("broken.png", True)
    assert len(open_index(finished.plan())) == 12

    ran = []
    assert finished.run(host=counting_shards(ran))["target-features"].failures == [(name, reason)]
    assert ran == []

    shape("black", "circle").save(broken)
    result = finished.run()["target-features"]
    assert (result.computed, result.failures) == (1, [])


def test_a_failed_source_item_takes_only_its_own_captions_with_it(finished):
    (finished.folder / "source/large-blue-circle.png").write_text("not a picture")
    source = extracted(finished)[0]
    assert len(source.captions) == 46
    for row, text in source.captions:
        _, colour, kind = source.items[row].id.removesuffix(".png").split("-")
        assert {colour, kind} <= set(text.split())


def test_a_run_stops_when_more_than_a_tenth_of_a_domain_fails(finished):
    for number in range(2):
        (finished.folder / f"target/bad{number}.jpg").write_text(f"junk {number}")
    with pytest.raises(UserError, match=r"(?s)2 of the target's 14 files.*bad0.jpg.*max_failed"):
        finished.run()
    assert [failure["id"] for failure in status(finished.plan())["failures"]] == ["bad0.jpg", "bad1.jpg"]
    assert len(finished.run("max_failed=0.2")["target-features"].failures) == 2


def test_a_file_edited_during_the_run_is_not_stored_under_its_old_content(finished):
    path = finished.folder / "target/new.png"
    shape("black", "circle").save(path)

    def edit_then_run(planned, tick):
        shape("black", "square").save(path)
        return map(shards.extract_shard, planned)

    result = extracted(finished, host=Host(run_shards=edit_then_run))[1]["target-features"]
    assert result.failures == [("new.png", "the file changed during the run")]
    shape("black", "circle").save(path)
    assert extracted(finished)[1]["target-features"].computed == 1


def test_an_interrupted_extraction_keeps_its_finished_shards(project, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_GFLOPS", 100)
    ran = []

    def stop_after_two(planned, tick):
        ran.extend(planned[:2])
        yield from map(shards.extract_shard, ran)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extracted(project, host=Host(run_shards=stop_after_two))
    result = extracted(project)[1]["target-features"]
    assert 0 < result.reused == sum(len(shard.media) for shard in ran) < 12


def test_two_workdirs_on_one_store_share_the_work_and_the_second_says_that_it_waits(project):
    waiting, counts = threading.Event(), []

    def second_run():
        host = Host(say=lambda message: "Waiting" in message and waiting.set())
        counts.append(extracted(project, "workdir=two", "store=shared", host=host)[1])

    second = threading.Thread(target=second_run)

    def start_the_second_and_go_on(planned, tick):
        if second.ident is None:
            second.start()
            assert waiting.wait(60)
        return map(shards.extract_shard, planned)

    host = Host(run_shards=start_the_second_and_go_on)
    counts.append(extracted(project, "workdir=one", "store=shared", host=host)[1])
    second.join()
    assert sum(run["source-features"].computed for run in counts) == 24
    assert sum(run["target-features"].computed for run in counts) == 12


def test_a_run_does_not_wait_for_rows_that_only_another_run_needs(finished):
    for folder, colour in (("slow", "black"), ("quick", "purple")):
        (finished.folder / folder).mkdir()
        shape(colour, "circle").save(finished.folder / folder / "1.png")
    shared, results = ("store=run/store", "evaluation=null"), []

    def run_the_others_meanwhile(planned, tick):
        for target in ("target", "quick"):
            keys = (f"workdir={target}-run", f"target.media={target}", *shared)
            host = Host(say=lambda message: pytest.fail(message) if "Waiting" in message else None)
            results.append(extracted(finished, *keys, host=host)[1]["target-features"].computed)
        return map(shards.extract_shard, planned)

    host = Host(run_shards=run_the_others_meanwhile)
    slow = extracted(finished, "workdir=slow-run", "target.media=slow", *shared, host=host)[1]
    assert (results, slow["target-features"].computed) == ([0, 1], 1)


def test_rows_that_a_dead_run_had_reserved_are_extracted_by_the_next(project):
    def die(planned, tick):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extracted(project, "workdir=one", "store=shared", host=Host(run_shards=die))
    assert extracted(project, "workdir=two", "store=shared")[1]["target-features"].computed == 12


def test_a_link_repointed_during_the_run_stores_no_card_under_anothers_hashes(tmp_path):
    for card, colour in (("a", "red"), ("b", "blue")):
        (tmp_path / card).mkdir()
        shape(colour, "circle").save(tmp_path / card / "1.bmp")
    write_image_text_model(tmp_path / "model")
    plan = configure(tmp_path, experts=[str(tmp_path / "model")])

    def point_at(card):
        (tmp_path / "target").unlink(missing_ok=True)
        (tmp_path / "target").symlink_to(card)

    def computed(card, **host):
        point_at(card)
        with open_run(plan, Host(**host)) as run:
            run.ensure(TARGET_FEATURES)
        return run.results[-1].computed

    def repointing(planned, tick):
        point_at("b")
        return map(shards.extract_shard, planned)

    with pytest.raises(UserError, match="changed during the run"):
        computed("a", run_shards=repointing)
    assert (computed("a"), computed("b")) == (1, 1)
