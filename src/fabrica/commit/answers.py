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
    type: conventions.CommitType
    message: str

    @model_validator(mode="after")
    def _conventional(self) -> Self:
        self.message = _usable(self._mended())
        if problems := list(conventions.problems(self.message)):
            raise ValueError("; ".join(problems))
        return self

    def _mended(self) -> str:
        return conventions.from_model(self.message, self.type)


class BriefEvidence(Evidence):
    """A very small model goes on for as long as the schema lets it."""

    evidence: Annotated[list[Finding], Field(min_length=1, max_length=3)]


class BriefDraft(BriefEvidence, ConventionalDraft):
    def _mended(self) -> str:
        message = super()._mended()
        return conventions.as_subject(message, self.type) if any(conventions.problems(message)) else message


def _usable(message: str) -> str:
    if not 0 < len(message) <= MAX_MESSAGE_CHARS:
        raise ValueError(f"the message must have 1 to {MAX_MESSAGE_CHARS:,} characters")
    return message
