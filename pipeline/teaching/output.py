"""What the teach stage leaves beside an index."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from acp_retrieval.models.teaching.lesson import Lesson
from acp_retrieval.models.teaching.storage import load_lesson
from acp_retrieval.pipeline.engine.cache import Output

LESSON, VERDICT, CAPTIONED = "lesson.safetensors", "verdict.json", "captioned.json"


@dataclass(frozen=True)
class Teaching:
    output: Output

    @cached_property
    def lesson(self) -> Lesson:
        return load_lesson(self.output.verified(LESSON))

    @cached_property
    def verdict(self) -> dict[str, Any]:
        return self.output.json(VERDICT)

    @property
    def captions(self) -> str:
        """The fingerprint of the captions that it was taught."""
        return self.output.json(CAPTIONED)["fingerprint"]

    @property
    def rows(self) -> list[int]:
        """The captioned items."""
        return self.output.json(CAPTIONED)["rows"]
