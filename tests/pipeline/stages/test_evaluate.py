import numpy as np
import pytest

from acp_retrieval.flows.cli.describe import describe_metrics
from acp_retrieval.pipeline.search.searcher import Searcher

MOMENTS = [
    ("clips/joined.mp4", 23, 25, "an orange circle"),
    ("clips/joined.mp4", 0, 23, "an orange circle"),  # the right video at the wrong time
    ("clips/joined.mp4", 0, 23, "a blue square"),
    ("clips/long.mp4", 30, 60, "a red square"),
    ("clips/short.mp4", 0, 3, "a green triangle"),
]


@pytest.fixture(scope="module")
def evaluated(library, tmp_path_factory):
    project = library.copy(tmp_path_factory.mktemp("moments") / "project")
    lines = ["video,start,end,caption", *(",".join(map(str, moment)) for moment in MOMENTS)]
    (project.folder / "target.csv").write_text("\n".join(lines))
    return project.run()["evaluate"].metrics, Searcher(project.plan())


@pytest.mark.parametrize("adapted", [True, False])
def test_videos_and_moments_are_scored_as_search_finds_them(evaluated, adapted):
    metrics, searcher = evaluated
    found, ranks, first, located = metrics if adapted else metrics["unadapted"], [], [], []
    for video, start, end, text in MOMENTS:
        hits = searcher.search(text, 10, adapted=adapted, type="video")
        videos = [hit.id.partition("#")[0] for hit in hits]
        ranks.append(list(dict.fromkeys(videos)).index(video) + 1)
        located.append(start <= hits[videos.index(video)].time <= end)
        first.append(located[-1] and ranks[-1] == 1)
    assert 0 < sum(first) < len(MOMENTS)
    assert found["text_to_visual"]["mean_rank"] == pytest.approx(np.mean(ranks))
    assert found["moments"]["queries"] == len(MOMENTS)
    assert found["moments"]["r1"] == pytest.approx(100 * np.mean(first))
    assert found["moments"]["located"] == pytest.approx(100 * np.mean(located))


def test_the_terminal_shows_the_unadapted_figures_under_the_adapted_ones(evaluated):
    metrics, _ = evaluated
    lines = describe_metrics(metrics).splitlines()
    for label, part in ("text to visual", "text_to_visual"), ("text to moment", "moments"):
        (row,) = (n for n, line in enumerate(lines) if line.startswith(label))
        assert lines[row].split()[3] == f"{metrics[part]['r1']:.1f}"
        assert lines[row + 1].split()[:3] == [
            "unadapted",
            "(source-only)",
            f"{metrics['unadapted'][part]['r1']:.1f}",
        ]
