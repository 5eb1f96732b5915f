import pytest

from acp_retrieval.errors import UserError
from acp_retrieval.pipeline.config.schema import Split, load_config
from acp_retrieval.pipeline.plan import make_plan

PLAIN = """\
preset: compact
source:
  media: photos
  captions: captions.csv
target:
  media: ../mine
train: {seed: 3}
"""


@pytest.fixture
def load(tmp_path):
    def load(text=PLAIN, *overrides):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "job.yaml", overrides)

    return load


def names(experts):
    return [expert.name for expert in experts]


def test_paths_start_from_the_config_file_and_the_store_is_in_the_workdir(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    config = load(PLAIN, "source.captions=~/c.csv")
    assert (config.source[0].media, *config.target.media) == (tmp_path / "photos", tmp_path.parent / "mine")
    assert (config.workdir, config.store) == (tmp_path / "runs/job", tmp_path / "runs/job/store")
    assert str(config.source[0].captions) == "/home/someone/c.csv"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(" ", "\xa0"),
        PLAIN.replace("compact", "Compact"),
        f"---\n{PLAIN}evaluation:\n  # captions: later.csv\nexperts:\n",
    ],
)
def test_a_config_as_people_save_it_means_the_same(load, text):
    assert load(text) == load()


def test_overrides_reach_any_key_and_are_remembered(load):
    overrides = (
        "train.seed=1",
        "experts=[dinov2, resnet50]",
        "evaluation.captions=q.csv",
        "sampling={fps: 2}",
    )
    config = load(PLAIN, *overrides)
    assert (config.train.seed, config.sampling.fps, config.evaluation.captions.name) == (1, 2, "q.csv")
    assert names(make_plan(config).backbones.visual) == ["dinov2", "resnet50"]
    assert config.overrides == overrides


def test_a_split_is_a_list_a_name_or_a_file_and_ids_stay_text(load, tmp_path):
    assert load(PLAIN, "source.split=[007, no, 1.10]").source[0].split == Split(ids=("007", "no", "1.10"))
    assert load(PLAIN, "source.split=train").source[0].split == Split(name=("train",))
    assert load(PLAIN, "source.split=train.txt").source[0].split.file == tmp_path / "train.txt"


def test_siglip_needs_no_source_and_encodes_queries_with_its_own_tower(load):
    backbones = make_plan(load("target: {media: mine}")).backbones
    assert list(backbones.by_name()) == ["siglip2", "siglip2-text", "all-MiniLM-L6-v2"]
    assert backbones.query_encoder.name == "siglip2-text"


def test_supplied_features_replace_the_experts_only_where_there_is_no_media(load):
    assert load(PLAIN, "features.mine=all.h5").expert_names() == ("resnet50", "dinov2")
    assert load(PLAIN, "features.dinov2=all.h5").expert_names() == ("resnet50",)
    assert load(PLAIN, "features.mine=all.h5", "target.media=").expert_names() == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            PLAIN.replace("captions:", "captoins:"),
            "line 4: unknown key `source.captoins`. Did you mean 'captions'",
        ),
        (PLAIN + "seed: 1", "line 8: unknown key `seed`. Did you mean `train.seed`"),
        (PLAIN + "path: x", "line 8: unknown key `path`"),
        (PLAIN + "overrides: []", "line 8: unknown key `overrides`"),
        (PLAIN + "preset: paper", "line 8: `preset` is given twice"),
        (PLAIN + "evaluation: q.csv", r"line 8: `evaluation` should hold `key: value` lines \(.*captions"),
        (PLAIN + "sampling: {fps: 0}", "line 8: `sampling.fps` cannot be '0'"),
        (PLAIN + "features: {embeddings: all.h5}", "line 8: `features`.*Choose another"),
        (PLAIN + "experts: []", "`experts` is empty"),
        (PLAIN.replace("compact", "compcat"), "line 1: `preset`.*Did you mean 'compact'"),
        (PLAIN.replace("seed: 3", "method: acpplus"), "line 7: `train.method`.*Did you mean 'acp-plus'"),
        (PLAIN.replace("  media: ph", "\tmedia: ph"), "line 3: not valid YAML.*not tabs"),
        (PLAIN.replace("photos", '"C:\\photos"'), "line 3.*single quotes"),
        ("preset: compact\ntarget: {media: mine}", "`source` is missing.*preset: siglip"),
        ("target: {media: mine, split: test}", "`target.split`: say which file"),
        ("", "`target.media` is missing"),
        ("- a list", "should hold `key: value` lines"),
        ("a: &a [*a]", "not valid YAML"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value[-25:]),
)
def test_a_mistake_names_the_file_the_line_and_the_fix(load, text, message):
    with pytest.raises(UserError, match=f"job.yaml.*{message}") as raised:
        make_plan(load(text))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [("train.sed=1", "Did you mean 'seed'"), ("train.seed", "KEY=VALUE"), ("preset.x=1", "single value")],
)
def test_a_mistake_in_an_override_names_the_override(load, override, message):
    with pytest.raises(UserError, match=f"^--set {override}: .*{message}"):
        load(PLAIN, override)


def test_aliases_cannot_multiply_a_small_file_without_bound(load, monkeypatch):
    monkeypatch.setattr("acp_retrieval.pipeline.config.file.MAX_VALUES", 1000)
    levels = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 10}]\n" for n in range(12))
    with pytest.raises(UserError, match="over 1,000 values"):
        load(f"k0: &k0 x\n{levels}")


def test_a_missing_config_says_how_to_make_one(tmp_path):
    with pytest.raises(UserError, match="acp init"):
        load_config(tmp_path / "acp.yaml")
