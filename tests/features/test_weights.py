"""Downloading from a server on loopback, and refusing the wrong checkpoint."""

import hashlib
import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from safetensors.torch import load_file, save_file

from acp_retrieval.features import encode
from acp_retrieval.features.errors import DownloadError, UserError
from acp_retrieval.features.experts import find_expert, find_text_encoder
from acp_retrieval.features.weights.download import locate
from acp_retrieval.features.weights.sources import Url
from tests.features.media import run_python


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, missing = self.server.answer
        self.server.requests += 1
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + missing))
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")  # as Hugging Face answers
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
    encode.unload()


def served(server, name="places365"):
    expert = find_expert(name)
    return replace(expert, source=Url(f"{server.url}/{expert.source.path.name}"))


@pytest.mark.parametrize("name", ["places365", "r2plus1d"])
def test_a_checkpoint_is_downloaded_once_and_its_hash_is_recorded(server, paper_checkpoints, name):
    content = paper_checkpoints[name].read_bytes()
    server.answer = (200, content, 0)
    expert = served(server, name)
    assert expert.pending_download() == expert.source.url
    encode.fetch([expert, expert])
    assert expert.pending_download() is None
    assert encode.provenance(expert) == {"sha256": hashlib.sha256(content).hexdigest()}
    assert encode.load(expert, "float32") is encode.load(expert, "float32")
    assert server.requests == 1


@pytest.mark.parametrize(
    "answer", [(503, b"", 0), (200, b"PK and no more", 1000), (200, b"<html>Log in to use this network", 0)]
)
def test_a_failed_download_names_the_ways_out_and_leaves_nothing(server, tmp_path, answer):
    server.answer = answer
    expert = served(server)
    with pytest.raises(DownloadError) as caught:
        encode.fetch([expert])
    for advice in (expert.source.url, "weights: {places365: PATH}", "`compact`", "`siglip`"):
        assert advice in str(caught.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_model_that_the_hub_lacks_is_a_mistake_and_not_worth_retrying(server, tmp_path):
    server.answer = (404, b"", 0)
    done = run_python(
        """
        from acp_retrieval.features import encode
        from acp_retrieval.features.experts import find_expert
        from acp_retrieval.features.experts import find_text_encoder
        for expert in (find_expert("timm/resnet18.misspelt"), find_text_encoder("nobody/nothing")):
            try:
                encode.fetch([expert])
            except Exception as error:
                print(type(error).__name__, error)
        """,
        env=os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")},
    )
    visual, text = done.stdout.splitlines()
    assert visual.startswith("UserError Could not download the weights of timm/resnet18.misspelt")
    assert text.startswith("UserError") and "https://huggingface.co/nobody/nothing" in text
    assert done.stderr == ""


def test_an_interrupted_sentence_transformer_download_does_not_count_as_done(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    snapshot = tmp_path / "models--some--model/snapshots/abc"
    (snapshot / "1_Pooling").mkdir(parents=True)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text("abc")
    (snapshot / "modules.json").write_text('[{"path": "1_Pooling", "type": "models.Pooling"}]')
    for name in ("config.json", "model.safetensors", "tokenizer_config.json", "1_Pooling/config.json"):
        assert find_text_encoder("some/model").pending_download()
        (snapshot / name).touch()
    assert find_text_encoder("some/model").pending_download() is None


@pytest.mark.parametrize(
    ("name", "wrong"), [("places365", "r2plus1d"), ("r2plus1d", "places365"), ("resnet50", "resnext101")]
)
def test_another_networks_checkpoint_is_refused(paper_checkpoints, name, wrong):
    with pytest.raises(UserError, match=f"cannot be loaded as {name}.*weights.{name}"):
        encode.load(find_expert(name, paper_checkpoints[wrong]), "float32")


@pytest.mark.parametrize("change", ["missing", "unexpected", "shape"])
def test_one_wrong_tensor_is_refused(tmp_path, change):
    state = load_file(locate(find_expert("dinov2")) / "model.safetensors")
    bias = state.pop("layernorm.bias")
    state |= {
        "missing": {},
        "unexpected": {"layernorm.bias": bias, "embeddings.register_tokens": torch.zeros(4)},
        "shape": {"layernorm.bias": bias[:5].clone()},
    }[change]
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=change):
        encode.load(find_expert("dinov2", tmp_path), "float32")


def test_places365_does_not_load_without_one_of_its_layers(paper_checkpoints, tmp_path):
    checkpoint = torch.load(paper_checkpoints["places365"])
    del checkpoint["state_dict"]["module.features.denseblock1.denselayer1.conv.1.weight"]
    torch.save(checkpoint, tmp_path / "partial.pth.tar")
    with pytest.raises(UserError, match=r"denselayer1\.conv1\.weight"):
        encode.load(find_expert("places365", tmp_path / "partial.pth.tar"), "float32")


def test_the_32_frame_checkpoint_is_given_clips_of_32_frames(paper_checkpoints, tmp_path):
    state = torch.load(paper_checkpoints["r2plus1d"])
    torch.save(state | {"fc.weight": torch.zeros(359, 512), "fc.bias": torch.zeros(359)}, tmp_path / "32.pth")
    assert encode.load(find_expert("r2plus1d", tmp_path / "32.pth"), "auto").view.clip_frames == 32
    encode.unload()


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["places365", "timm/resnet18.a1_in1k"])
def test_code_in_a_checkpoint_is_never_run(tmp_path, name):
    torch.save({"state_dict": MakesAFolder(tmp_path / "ran")}, tmp_path / "code.pth")
    with pytest.raises(UserError, match="cannot be loaded"):
        encode.load(find_expert(name, tmp_path / "code.pth"), "float32")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"version https://git-lfs.github.com"])
@pytest.mark.parametrize("file", ["damaged.pth", "damaged.safetensors"])
def test_a_damaged_checkpoint_gives_one_message(tmp_path, file, content):
    (tmp_path / file).write_bytes(content)
    for expert in (
        find_expert("r2plus1d", tmp_path / file),
        find_text_encoder("siglip-text", tmp_path / file),
    ):
        with pytest.raises(UserError, match=f"{file} cannot be loaded as {expert.name}"):
            encode.load(expert, "float32")
