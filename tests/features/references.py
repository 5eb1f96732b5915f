"""Each extractor as its own library runs it, in float32 and with none of this project's code."""

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torchvision import transforms

from tests.features.checkpoints import blank_model

IMAGENET = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
KINETICS = transforms.Normalize((0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989))


@torch.no_grad()
def picture_features(expert, pictures):
    """(len(pictures), D), or (1, D) where the pictures are the frames of a clip."""
    if expert.name in ("places365", "r2plus1d"):
        model, transform = paper_pipeline(expert.name, expert.weights)
        inputs = torch.stack([transform(picture) for picture in pictures])
        return model(inputs.transpose(0, 1)[None] if expert.video_only else inputs).numpy()
    if expert.name == "dinov2":
        from transformers import AutoImageProcessor, Dinov2Model

        pixels = AutoImageProcessor.from_pretrained("facebook/dinov2-small")(pictures, return_tensors="pt")
        return Dinov2Model.from_pretrained("facebook/dinov2-small")(**pixels).pooler_output.numpy()
    if expert.text_tower:
        from transformers import AutoImageProcessor, SiglipVisionModel

        pixels = AutoImageProcessor.from_pretrained(expert.source.repository)(pictures, return_tensors="pt")
        return SiglipVisionModel.from_pretrained(expert.source.repository)(**pixels).pooler_output.numpy()
    model = timm.create_model(expert.source.repository.removeprefix("timm/"), pretrained=not expert.weights)
    if expert.weights:
        model.load_state_dict(load_file(expert.weights))
    model.reset_classifier(0)
    transform = timm.data.create_transform(
        **timm.data.resolve_model_data_config(model, use_test_size=expert.name == "resnext101")
    )
    return model.eval()(torch.stack([transform(picture) for picture in pictures])).numpy()


def paper_pipeline(name, checkpoint):
    """The network without its classifier, and the transform of one picture.

    Tensors are matched to layers by their order, so as not to share the product's renaming.
    """
    state = torch.load(checkpoint, weights_only=False)
    model = blank_model(name).to_empty(device="cpu")
    slots, tensors = (
        [tensor for key, tensor in tensors.items() if "num_batches" not in key]
        for tensors in (model.state_dict(), state.get("state_dict", state))
    )
    for slot, tensor in zip(slots, tensors, strict=True):
        slot.copy_(tensor)
    head, size, crop, normalise = {
        "places365": ("classifier", 256, 224, IMAGENET),
        "r2plus1d": ("fc", (128, 171), 112, KINETICS),
    }[name]
    setattr(model, head, torch.nn.Identity())
    steps = [transforms.Resize(size), transforms.CenterCrop(crop), transforms.ToTensor(), normalise]
    return model.eval(), transforms.Compose(steps)


@torch.no_grad()
def text_features(encoder, texts):
    """(len(texts), D)"""
    if encoder.name.startswith("siglip"):
        from transformers import Siglip2Tokenizer, SiglipTextModel, SiglipTokenizer

        kind = SiglipTokenizer if encoder.name == "siglip-text" else Siglip2Tokenizer
        tokeniser = kind.from_pretrained(encoder.source.repository)
        ids = tokeniser(texts, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
        return SiglipTextModel.from_pretrained(encoder.source.repository)(
            input_ids=ids.input_ids
        ).pooler_output.numpy()
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(encoder.source.repository, device="cpu").encode(texts)


def cosines(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return (first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)
