"""What the model answers. It writes fields in order, so the evidence comes before the message."""

from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from fabrica.commit import conventions

MAX_MESSAGE_CHARS = 20_000


class Finding(BaseModel):
    files: str = Field(description="The file or folder concerned.")
    change: str = Field(description="What is different now.")


class Evidence(BaseModel):
    evidence: Annotated[list[Finding], Field(min_length=1, max_length=12)]


class _Reasons(Evidence):
    summary: str
    rationale: str


class Draft(_Reasons):
    message: str

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self.message = _usable(conventions.from_model(self.message))
        return self


class ConventionalDraft(_Reasons):
    type: conventions.CommitType  # a small model can pick from a list even where it cannot keep to a format
    message: str

    @model_validator(mode="after")
    def _conventional(self) -> Self:
        self.message = _usable(conventions.from_model(self.message, self.type))
        if problems := list(conventions.problems(self.message)):
            raise ValueError("; ".join(problems))
        return self


def _usable(message: str) -> str:
    if not 0 < len(message) <= MAX_MESSAGE_CHARS:
        raise ValueError(f"the message must have 1 to {MAX_MESSAGE_CHARS:,} characters")
    return message
