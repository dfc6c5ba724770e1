"""What PolarisLink's messages have in common: names, times, bodies and errors."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import to_json
from starlette.responses import JSONResponse

from bt_harness.errors import HarnessError

PROTOCOL, VERSION = "Forticia PolarisLink", "2.6.1"
ROOT = "/api/polarislink"
WORKSPACE = ROOT + "/workspaces/{workspace}"
SWARM = ROOT + "/swarm/{workspace}"
"""Each workspace is one cluster of the coordination plane."""

JSON_TYPE = (b"content-type", b"application/json")
MAX_FIELDS = 1_000

Json = dict[str, Any]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f/]+$")]
"""It can stand in a path."""
Title = Annotated[str, Field(min_length=1, max_length=500)]
Text = Annotated[str, Field(max_length=20_000)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Offset = Annotated[int, Query(ge=0, le=2**53)]


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        """The protocol's own client sends null for what it was not given."""
        if not isinstance(data, dict):
            return data
        if len(data) > MAX_FIELDS:
            raise ValueError(f"it has over {MAX_FIELDS:,} fields")
        known = {field.alias for field in cls.model_fields.values()}
        return {name: value for name, value in data.items() if value is not None or name not in known}


class StrictBody(Body):
    """For the bodies that are ours to define, where an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")


class JsonReply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return encode(content)


class Refusal(HarnessError):
    """Becomes a response with this status. `details` stand beside `error` in its body."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str] | None = None, **details: Any
    ) -> None:
        super().__init__(message, context=details)
        self.status, self.headers = status, headers

    def reply(self) -> JsonReply:
        return JsonReply({"error": self.message, **self.context}, self.status, self.headers)


def encode(data: Any) -> bytes:
    return to_json(data, inf_nan_mode="null")


def iso(seconds: float) -> str:
    """Times are stored in this form too, in which they sort as text."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_of(time: datetime) -> str:
    """A time that a client gave, which is in UTC unless it says otherwise."""
    seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return iso(min(max(0, seconds), 2**36))


def epoch(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
