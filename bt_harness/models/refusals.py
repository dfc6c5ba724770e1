"""What a server means when it refuses a request. Providers disagree on the status, so its words count too."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

_NO_CREDIT = re.compile(
    r"insufficient_quota|insufficient credits|credit balance is too low|key limit exceeded"
    r"|reached your (specified )?(\w+ )?API usage limits|billing_(hard_limit|not_active)|budget_exceeded",
    re.I,
)
_BAD_KEY = re.compile(
    r"(invalid|incorrect)[_ ](x-)?api[_ -]key|valid API key|API key (expired|not valid)|API_KEY_INVALID"
    r"|organization has been disabled|location is not supported",
    re.I,
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|model not exist|(invalid|unknown)[_ ]model|not a valid model"
    r"|model identifier is invalid"
    r"|model \S+ (does not exist|(was |is )?not found)|supported (API )?model names are|model_decommissioned",
    re.I,
)
_QUOTATION = re.compile(r"""["'](?:input|failed_generation|flagged_input)\\?["']:|input_value=""")
_FLAGGED = re.compile(r"moderation|flagged|content_filter|content_policy_violation", re.I)
_PASSES_THE_WINDOW = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input) is too long|max_model_len|`inputs` tokens"
    r"|exceeds the maximum number of tokens",
    re.I,
)
_PASSES_A_LIMIT = re.compile(r"max_?(completion_|output_?|new_)?tokens|request too large", re.I)
_DELAY = re.compile(r"(?:retryDelay\W+|(?:retry|try again) (?:in|after) )((?:[\d.]+ ?(?:ms|[hms]))+)", re.I)
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def refusal_code(status: int, said: str) -> str:
    """The `ModelError.code` for an HTTP status and the text of its body."""
    if status >= 500:
        return "outage"
    # A server may go on to quote the request or the reply, whose words mean nothing here.
    said = _QUOTATION.split(said, maxsplit=1)[0]
    if status == 402 or _NO_CREDIT.search(said):
        return "no_credit"
    if status in (408, 409, 425, 429) and "request too large" not in said.lower():
        return "outage"
    if status in (400, 403) and _FLAGGED.search(said):
        return "refused"
    if status in (401, 403) or _BAD_KEY.search(said):
        return "unauthorized"
    if status == 404 or _UNKNOWN_MODEL.search(said):
        return "unknown_model"
    return "bad_request"


def passes_the_window(said: str) -> bool:
    """Whether a refusal is about the context window, whatever else it mentions."""
    return bool(_PASSES_THE_WINDOW.search(said))


def about_length(status: int, said: str) -> dict[str, Any]:
    """For an error's context: whether the `request` or the limit of the `reply` was `too_long`."""
    if status >= 500:
        return {}
    if passes_the_window(said):
        window = re.search(r"maximum context length is (\d{3,9})", said)
        return {"too_long": "request", "context_window": window and int(window[1])}
    return {"too_long": "reply"} if _PASSES_A_LIMIT.search(said) else {}


def retry_delay(headers: Mapping[str, str], said: str) -> float | None:
    """The seconds that a refusal asks us to wait, in a header or in its body."""
    if milliseconds := seconds_in(headers.get("retry-after-ms", "")):
        return milliseconds / 1000
    stated = [seconds_in(headers.get("retry-after", "")), *map(seconds_in, _DELAY.findall(said))]
    return max((seconds for seconds in stated if seconds is not None), default=None)


def seconds_in(text: str) -> float | None:
    """A number of seconds, a duration such as `1m30.5s`, or the time until a date."""
    from email.utils import parsedate_to_datetime

    text = text.strip()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if re.fullmatch(r"(\d+(\.\d+)? ?(ms|[hms]))+", text):
        return sum(float(n) * _SECONDS_IN[unit] for n, unit in re.findall(r"([\d.]+) ?(ms|[hms])", text))
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return max(0, parse(text).timestamp() - time.time())
    return None
