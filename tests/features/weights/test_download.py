"""Downloading and pinning weights, against a server on loopback."""

import hashlib
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.utils import are_progress_bars_disabled
from safetensors.numpy import load_file, save

from acp_retrieval.errors import DownloadError, UserError
from acp_retrieval.features import encode
from acp_retrieval.features.registry import find_expert, find_text_encoder
from acp_retrieval.features.weights.folders import Url, description_files, weight_files
from tests.features.media import run_python
from tests.image_text import write_image_text_model

CHECKPOINT = b"PK, as a torch file begins"
SENTENCE_MODEL = {
    "1_Pooling/config.json": b"{}",
    "config.json": b'{"model_type": "bert"}',
    "modules.json": b'[{"path": "", "type": "Transformer"}, {"path": "1_Pooling", "type": "Pooling"}]',
    "tokenizer_config.json": b"{}",
    "model.safetensors": b"tensors",
}


def served(hub, name="places365"):
    expert = find_expert(name)
    return replace(expert, source=Url(f"{hub.url}/{expert.source.path.name}"))


def tiny_model(folder, seed=0):
    return {path.name: path.read_bytes() for path in write_image_text_model(folder, seed).iterdir()}


def query(expert):
    return encode.encode_texts(["a dog"], expert.text_tower, "float32")


def test_a_checkpoint_is_downloaded_once_and_its_hash_is_recorded(hub, paper_checkpoints):
    content = paper_checkpoints["places365"].read_bytes()
    hub.answer = (200, content, 0)
    expert = served(hub)
    assert (expert.pending_download(), expert.provenance()) == (expert.source.url, None)
    encode.fetch([expert, expert])
    assert expert.pending_download() is None
    assert expert.provenance() == {"sha256": hashlib.sha256(content).hexdigest()}
    assert encode.load(expert, "float32") is encode.load(expert, "float32")
    assert len(hub.requests) == 1


def test_r2plus1d_is_checked_against_the_hash_in_its_name(hub):
    hub.answer = (200, CHECKPOINT, 0)
    expert = served(hub, "r2plus1d")
    with pytest.raises(DownloadError, match="9bae36ae"):
        encode.pin(expert)
    assert expert.pending_download()
    expert.source.path.write_bytes(CHECKPOINT)  # as an earlier version, or torch.hub, would have left it
    with pytest.raises(UserError, match=r"9bae36ae.*Delete it"):
        encode.pin(expert)
    checksum = hashlib.sha256(CHECKPOINT).hexdigest()
    rightly_named = replace(expert, source=Url(expert.source.url.replace("9bae36ae", checksum[:8])))
    assert encode.pin(rightly_named).provenance() == {"sha256": checksum}


def test_a_pinned_checkpoint_that_was_replaced_is_refused(hub):
    hub.answer = (200, CHECKPOINT, 0)
    pinned = encode.pin(served(hub))
    pinned.source.path.write_bytes(CHECKPOINT + b", retrained")
    assert served(hub).identity() != pinned.identity()
    with pytest.raises(UserError, match="SHA-256"):
        encode.fetch([pinned])


@pytest.mark.parametrize(
    "answer", [(503, b"", 0), (200, b"PK and no more", 1000), (200, b"<html>Log in to use this network", 0)]
)
def test_a_failed_download_names_the_ways_out_and_leaves_nothing(hub, tmp_path, answer):
    hub.answer = answer
    expert = served(hub)
    with pytest.raises(DownloadError) as caught:
        encode.fetch([expert])
    for advice in (expert.source.url, "weights: {places365: PATH}", "`compact`", "`siglip`"):
        assert advice in str(caught.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "nobody/nothing"])
@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ((404, "RepoNotFound"), "Check the name"),
        ((401, "GatedRepo"), "gated.*HF_TOKEN"),
        ((403, "GatedRepo"), "gated.*HF_TOKEN"),
    ],
)
def test_an_absent_or_gated_model_is_not_worth_retrying(hub, name, refusal, advice):
    hub.refusal = refusal
    with pytest.raises(UserError, match=f"huggingface.co/{name}.*{advice}") as caught:
        encode.pin(find_expert(name))
    assert not isinstance(caught.value, DownloadError)


@pytest.mark.parametrize("status", [403, 429, 503])
def test_a_refusal_from_xet_is_retried_and_then_explained(hub, tmp_path, status):
    hub.publish({"model.safetensors": b"tensors"})
    hub.xet_status, hub.xet_downloads = status, 4  # the first model's three attempts, and one more
    settings = {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_DISABLE_XET": "0",
        "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "0",  # its own waits take minutes
    }
    done = run_python(
        """
        from acp_retrieval.features import encode
        from acp_retrieval.features.registry import find_expert
        from acp_retrieval.features.weights import download
        download._XET_PAUSES = (0, 0)
        for name in ("timm/resnet18.a1_in1k", "timm/resnet18.a2_in1k"):
            try:
                print(encode.pin(find_expert(name)).provenance())
            except Exception as error:
                print(type(error).__name__, error)
        """,
        env=os.environ | settings,
        timeout=60,
    )
    refused, retried = done.stdout.splitlines()
    assert refused.startswith("DownloadError Could not download") and str(status) in refused
    assert hub.main in retried
    assert done.stderr == ""


def test_a_pinned_model_keeps_its_weights_when_main_moves(hub, tmp_path):
    first = hub.publish(tiny_model(tmp_path / "first"))
    expert = find_expert("some/model")
    assert expert.provenance() is None
    pinned, before = encode.pin(expert), query(expert)
    assert pinned.identity() == expert.identity()
    assert pinned.provenance() == pinned.text_tower.provenance() == {"revision": first}

    second = hub.publish(tiny_model(tmp_path / "second", seed=1))
    hf_hub_download("some/model", "config.json")  # as another program on this machine might
    assert encode.pin(expert).provenance() == {"revision": second}
    assert not np.allclose(query(expert), before)
    encode.unload()
    shutil.rmtree(tmp_path / "hub")
    np.testing.assert_array_equal(query(expert.pinned({"revision": first})), before)


def test_a_built_in_model_is_fetched_at_its_revision_and_not_from_main(hub):
    expert = find_expert("dinov2")
    hub.publish({"model.safetensors": b"as pinned"}, expert.provenance()["revision"])
    hub.publish({"model.safetensors": b"as changed since"})
    encode.fetch([expert])
    assert (expert.source.cached() / "model.safetensors").read_bytes() == b"as pinned"


def test_a_sharded_model_loads_and_counts_as_cached_once_it_is_whole(hub, tmp_path):
    files = tiny_model(tmp_path / "whole")
    del files["model.safetensors"]
    state = load_file(tmp_path / "whole/model.safetensors")
    places = {key: f"model-0000{1 + row % 2}-of-00002.safetensors" for row, key in enumerate(state)}
    for shard in set(places.values()):
        files[shard] = save({key: state[key] for key in state if places[key] == shard})
    hub.publish(files | {"model.safetensors.index.json": json.dumps({"weight_map": places}).encode()})
    expert = find_expert("some/model")
    np.testing.assert_array_equal(query(expert), query(find_expert(str(tmp_path / "whole"))))
    assert expert.pending_download() is None
    (expert.source.cached() / "model-00002-of-00002.safetensors").unlink()
    assert expert.pending_download()


@pytest.mark.parametrize("kind", ["sentences", "image-text"])
def test_a_model_that_lacks_one_of_its_parts_does_not_count_as_cached(hub, tmp_path, kind):
    files = SENTENCE_MODEL if kind == "sentences" else tiny_model(tmp_path / "tiny")
    hub.publish(files)
    encoder = encode.pin(find_text_encoder("some/model"))
    folder = encoder.source.cached()
    for name in files.keys() - {"modules.json", "tokenizer.json", "tokenizer_config.json"}:
        (folder / name).unlink()
        assert encoder.pending_download(), name
        encode.fetch([encoder])


def test_a_repository_that_holds_no_such_model_is_explained(hub):
    hub.publish({"config.json": b'{"model_type": "vit"}', "model.safetensors": b"tensors"})
    with pytest.raises(UserError, match="image-text model, or a timm model"):
        encode.pin(find_expert("some/classifier"))


def test_only_one_form_of_the_weights_is_downloaded_and_it_comes_last():
    others = ["pytorch_model.bin", "open_clip_model.safetensors", "onnx/config.json", "tf_model.h5"]
    wanted = ["2_Dense/config.json", "config.json", "2_Dense/pytorch_model.bin", "model.safetensors"]
    listing = others + wanted[::-1]
    assert description_files(listing) + weight_files(listing, open_clip=False) == wanted
    assert weight_files(listing, open_clip=True) == ["open_clip_model.safetensors"]


@pytest.mark.parametrize(
    ("name", "prompts", "prompt"),
    [
        ("some/model", {}, None),
        ("some/model", {"query": "Find: "}, "Find: "),
        ("some/e5-base", {}, "query: "),
    ],
)
def test_a_prompt_is_part_of_the_provenance_and_an_older_index_keeps_having_none(hub, name, prompts, prompt):
    settings = json.dumps({"prompts": prompts}).encode()
    commit = hub.publish(SENTENCE_MODEL | {"config_sentence_transformers.json": settings})
    encoder = find_text_encoder(name)
    assert encode.pin(encoder).provenance().get("prompt") == prompt
    assert encode.pin(encoder.pinned({"revision": commit})).provenance() == {"revision": commit}


def test_downloading_shows_no_progress_and_leaves_the_callers_bars_on(hub, capfd, monkeypatch):
    monkeypatch.setenv("TQDM_POSITION", "-1")  # the hub's way to show bars without a terminal
    hub.publish(SENTENCE_MODEL)
    encode.pin(find_text_encoder("some/model"))
    assert capfd.readouterr() == ("", "")
    assert not are_progress_bars_disabled()


def test_a_timeout_of_decades_does_not_overflow(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    commit = hub.publish(SENTENCE_MODEL)
    assert encode.pin(find_text_encoder("some/model")).provenance() == {"revision": commit}
