# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""What the routes of jobs take and give."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ..segments.options import StyleOptions
from ..transcription.protocol import TranscriptionResponseFormat


class JobError(BaseModel):
    code: Literal["invalid_request", "server_error"]
    message: str


class Job(BaseModel):
    id: str
    object: Literal["transcription.job"] = "transcription.job"
    status: Literal["queued", "in_progress", "completed", "failed", "cancelled"]
    created_at: int
    expires_at: int | None = Field(description="When an ended job will be deleted.")
    duration: float = Field(description="How long the recording is, in seconds.")
    seconds_done: float = Field(description="How far into it the transcript reaches.")
    error: JobError | None
    filename: str | None = Field(description="The file's name, without its folders.")
    metadata: dict[str, str]


class JobList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Job]
    first_id: str | None
    last_id: str | None
    has_more: bool


class ListQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(default=20, ge=1, le=100)
    after: str | None = Field(
        default=None,
        pattern="^(job_[0-9a-f]{32})?$",
        description="The page follows this job, which need not exist any more.",
    )
    order: Literal["asc", "desc"] = Field(
        default="desc", description="`desc` begins with the newest job."
    )


class DeletedJob(BaseModel):
    id: str
    object: Literal["transcription.job"] = "transcription.job"
    deleted: Literal[True] = True


class ContentQuery(StyleOptions):
    """A field that is left out has the value that the job's request gave it."""

    model_config = ConfigDict(extra="forbid")

    partial: bool = Field(
        default=False, description="Give what is done of a job that is not completed."
    )
    response_format: TranscriptionResponseFormat | None = None
    timestamp_granularities: list[Literal["word", "segment"]] | None = Field(
        default=None, alias="timestamp_granularities[]"
    )
