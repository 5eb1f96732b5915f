"""The tokenisers of SigLIP and SigLIP 2, without the slow import of transformers."""

import string
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from acp_retrieval.features.experts import Expert
from acp_retrieval.features.weights.checkpoints import BadCheckpoint, reading, require_rows
from acp_retrieval.features.weights.download import companion
from acp_retrieval.features.weights.folders import folder_of, read_settings

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class Tokeniser:
    split: Callable[[list[str]], list[list[int]]]  # whole texts, with their end token
    words: int  # any beyond these have no row in the tower, and are left out
    padding: int
    length: int

    def __call__(self, texts: list[str]) -> list[list[int]]:
        """The tower was trained to attend to its padding, so every text is padded to the full length."""
        known = ([token for token in ids if token < self.words] for ids in self.split(texts))
        kept = (ids[:-1][: self.length - 1] + ids[-1:] for ids in known)
        return [ids + [self.padding] * (self.length - len(ids)) for ids in kept]

    def cut(self, texts: list[str]) -> list[bool]:
        return [len(ids) > self.length for ids in self.split(texts)]


@reading()
def load_tokeniser(expert: Expert, path: Path, words: int, length: int) -> Tokeniser:
    """For a tower with this many words and positions."""
    # SigLIP 2's SentencePiece file is an eighth of the size of its JSON, and far quicker to load.
    file = companion(expert, path, "spiece.model", "tokenizer.model", "tokenizer.json")
    if file is None:
        raise BadCheckpoint("its tokeniser is missing")
    settings = read_settings(file.with_name("tokenizer_config.json"))
    tokeniser = _from_pieces(file, settings, length) if file.suffix == ".model" else None
    if tokeniser is None or (tokeniser.words < words and file.with_name("tokenizer.json").is_file()):
        tokeniser = _from_json(file.with_name("tokenizer.json"), settings, length)  # it has the added words
    # A tower may have rows to spare, but beside another model's tokeniser that means they do not match.
    if tokeniser.words < words and file.parent != folder_of(path):
        raise BadCheckpoint(f"its text tower has {words:,} words, and their tokeniser is missing")
    require_rows(words, tokeniser.words)
    return replace(tokeniser, words=words)


def _folded(text: str, settings: dict[str, Any]) -> str:
    """The models were trained on lower case, which SigLIP 2's tokeniser files do not apply themselves."""
    return text.lower() if settings.get("do_lower_case", True) else text


def _from_pieces(file: Path, settings: dict[str, Any], length: int) -> Tokeniser:
    pieces = SentencePieceProcessor(model_proto=file.read_bytes())
    first_generation = file.name == "spiece.model" or settings.get("tokenizer_class") == "SiglipTokenizer"

    def split(texts: list[str]) -> list[list[int]]:
        if first_generation:
            texts = [" ".join(text.translate(_NO_PUNCTUATION).split()) for text in texts]
        return [[*pieces.encode(_folded(text, settings)), pieces.eos_id()] for text in texts]

    return Tokeniser(split, len(pieces), pieces.eos_id() if first_generation else pieces.pad_id(), length)


def _from_json(file: Path, settings: dict[str, Any], length: int) -> Tokeniser:
    tokeniser = Tokenizer.from_buffer(file.read_bytes())
    tokeniser.no_padding()
    tokeniser.no_truncation()

    def split(texts: list[str]) -> list[list[int]]:
        return [
            encoding.ids
            for encoding in tokeniser.encode_batch_fast([_folded(text, settings) for text in texts])
        ]

    padding = settings.get("pad_token", "<pad>")
    padding_id = tokeniser.token_to_id(padding)
    if padding_id is None:
        raise BadCheckpoint(f"{file.name} lacks the padding token {padding}")
    return Tokeniser(split, tokeniser.get_vocab_size(), padding_id, length)
