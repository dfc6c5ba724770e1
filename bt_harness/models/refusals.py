"""What a server means when it refuses a request. Providers disagree on the status, so its words count too."""

from __future__ import annotations

import re

_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits?|balance|funds)|credit balance is too low|key limit exceeded"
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
_FLAGGED = re.compile(r"moderation|flagged|content_filter|content_policy_violation", re.I)


def refusal_code(status: int, said: str) -> str:
    """The `ModelError.code` for an HTTP status and the text of its body."""
    if status >= 500:
        return "outage"
    if status == 402 or _NO_CREDIT.search(said):
        return "no_credit"
    if status in (408, 409, 425, 429):
        return "outage"
    if status in (400, 403) and _FLAGGED.search(said):
        return "refused"
    if status in (401, 403) or _BAD_KEY.search(said):
        return "unauthorized"
    if status == 404 or _UNKNOWN_MODEL.search(said):
        return "unknown_model"
    return "bad_request"
