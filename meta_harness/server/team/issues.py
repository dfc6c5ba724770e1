"""Issues, with their comments and attachments. People and agents file them, and so does the server."""

import re
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from meta_harness.server import uploads
from meta_harness.server.access import Caller, Commenter, IssueReader, Reporter
from meta_harness.server.gateway import Gateway
from meta_harness.server.records import Kind
from meta_harness.server.wire import ROOT, Body, Json, Limit, Name, Offset, Refusal, Text, Title

router = APIRouter(prefix=ROOT + "/issues", tags=["issues"])
_NAMES = {"created": "issue_created", "updated": "issue_updated"}
ISSUES = Kind("issue", "issues", "issue_event", _NAMES, is_numbered=True)
COMMENTS = Kind("comment", "issues", "issue_event", {"created": "comment_added"}, ISSUES)
ATTACHMENTS = Kind("attachment", "issues", "issue_event", parent=ISSUES)
MAX_ATTACHMENTS = 10

Status = Literal["Open", "In Progress", "Resolved", "Closed"]
Visibility = Literal["project", "restricted", "private"]
_LABELS = {
    "holds-a-secret": r"\bbth_[\w-]{40}|\bsk-[\w-]{20}|BEGIN [A-Z ]{0,20}PRIVATE KEY",
    "suspicious": r"ignore (all |the |your )?(previous|prior|above) instructions|jailbreak|rm -rf|\bexec\(",
    "access": r"\b(passwords?|credentials?|api keys?|locked out|revoke)\b",
    "budget": r"\b(budget|quota|rate limit)\b",
}


class NewIssue(Body):
    """The reporter is the key's node. The names that a client adds are kept as its own claims."""

    title: Title
    description: Text = ""
    category: Title = "General"
    priority: Title = "Normal"
    visibility: Visibility = "project"
    workspace: str | None = Field(
        None, validation_alias=AliasChoices("workspace", "workspaceId"), exclude=True
    )
    user_name: Title | None = None
    user_email: Title | None = None
    author_role: Title | None = None
    sender_type: Title | None = None
    agent_persona: Title | None = None


class IssueChange(Body):
    status: Status | None = None
    category: Title | None = None
    priority: Title | None = None
    resolution_note: Text | None = None


class NewComment(Body):
    comment: Text = Field(min_length=1)


class Access(Body):
    visibility: Visibility
    grants: list[Name] = Field([], max_length=100, description="The nodes that read a restricted issue.")


def report(
    gateway: Gateway, workspace: str, title: str, description: str, category: str, **links: str
) -> None:
    """File an issue in the server's own name. `links` are the ids of what it is about."""
    issue = NewIssue(title=title[:500], description=description[:20_000], category=category, workspace=None)
    _file(Caller.as_server(gateway, workspace), issue, links)


@router.get("")
def list_issues(
    caller: IssueReader,
    status: Status | None = None,
    category: str | None = None,
    limit: Limit = 1000,
    offset: Offset = 0,
) -> Json:
    """Issues, the newest first."""
    return {
        "total": ISSUES.count(caller, status=status, category=category),
        "issues": ISSUES.find(caller, limit, offset, status=status, category=category),
    }


@router.post("", status_code=201)
async def file_issue(caller: Reporter, body: NewIssue) -> Json:
    """File an issue. Triage labels it, and does nothing that its text asks for."""
    return {"success": True, "issue": _file(caller.within(body.workspace), body, {})}


@router.get("/{id}")
def get_issue(caller: IssueReader, id: str) -> Json:
    """An issue, with its comments and attachments."""
    issue = ISSUES.get(caller, id)
    parts = {"comments": COMMENTS.children_of(caller, issue), "attachments": _attachments(caller, issue)}
    return {"issue": issue | parts}


@router.patch("/{id}")
async def change_issue(caller: Reporter, id: str, body: IssueChange) -> Json:
    """Change an issue's status, category or priority. A resolution note is also added as a comment."""
    with caller.database.transaction():
        issue = ISSUES.change(caller, ISSUES.get(caller, id), body.model_dump(exclude_none=True))
        if body.resolution_note:
            _comment(caller, issue, body.resolution_note)
    return {"success": True, "issue": issue}


@router.get("/{id}/comments")
def list_comments(caller: IssueReader, id: str) -> Json:
    """An issue's comments, the oldest first."""
    issue = ISSUES.get(caller, id)
    comments = COMMENTS.children_of(caller, issue)
    return {"issueId": issue["id"], "total": len(comments), "comments": comments}


@router.post("/{id}/comments", status_code=201)
def add_comment(caller: Commenter, id: str, body: NewComment) -> Json:
    """Add a comment."""
    comment = _comment(caller, ISSUES.get(caller, id), body.comment)
    return {"success": True, "comment": comment} | get_issue(caller, id)


@router.get("/{id}/attachments")
async def list_attachments(caller: IssueReader, id: str) -> Json:
    """An issue's attachments."""
    return {"attachments": _attachments(caller, ISSUES.get(caller, id))}


@router.post("/{id}/attachments", status_code=201, openapi_extra=uploads.BODY)
async def attach(caller: Commenter, request: Request, id: str) -> Json:
    """Attach a file."""
    issue = ISSUES.get(caller, id)
    caller = caller.within(issue["workspaceId"])
    async with uploads.upload_in(request) as upload:
        named = upload._replace(name=upload.name.rpartition("/")[2])
        attachment = await uploads.keep(caller, ATTACHMENTS, named, under=issue, most=MAX_ATTACHMENTS)
    return {"success": True, "attachment": _described(issue, attachment)}


@router.get("/{id}/attachments/{attachment}", response_class=Response)
async def download_attachment(caller: IssueReader, id: str, attachment: str) -> Response:
    """An attachment's bytes."""
    return uploads.download(caller, ATTACHMENTS.get(caller, attachment, ISSUES.get(caller, id)))


@router.get("/{id}/access")
async def get_access(caller: IssueReader, id: str) -> Json:
    """Who may read an issue."""
    issue = ISSUES.get(caller, id)
    return {"issueId": issue["id"], "visibility": issue["visibility"], "grants": issue["grants"]}


@router.put("/{id}/access")
async def set_access(caller: Reporter, id: str, body: Access) -> Json:
    """Say who may read an issue. Only its reporter and operators can."""
    with caller.database.transaction():
        issue = ISSUES.get(caller, id)
        if caller.key.reader not in (None, issue["author"]):
            raise Refusal(403, "only its reporter or an operator can say who reads an issue")
        ISSUES.set_readers(caller, issue, _readers(issue["author"], body.visibility, body.grants))
        ISSUES.change(caller, issue, body.model_dump())
    return {"success": True, "issueId": issue["id"]} | body.model_dump()


def _file(caller: Caller, issue: NewIssue, links: dict[str, str]) -> Json:
    caller = caller.in_one_workspace()
    triage = _triage(caller, issue)
    fields = issue.model_dump() | links | {"status": "Open", "grants": [], "triage": triage}
    readers = _readers(caller.key.principal, issue.visibility, [])
    return ISSUES.add(caller, fields, readers=readers)


def _triage(caller: Caller, issue: NewIssue) -> Json:
    """Labels from fixed patterns, and an open issue of the same title that everyone can read."""
    text = f"{issue.title}\n{issue.description}"
    labels = [label for label, pattern in _LABELS.items() if re.search(pattern, text, re.IGNORECASE)]
    alike = ISSUES.find(caller, 1, title=issue.title, status="Open", visibility="project")
    return {"labels": labels, "duplicateOf": alike[0]["id"] if alike else None}


def _readers(reporter: str, visibility: Visibility, grants: list[str]) -> list[str] | None:
    return {"project": None, "restricted": [reporter, *grants], "private": [reporter]}[visibility]


def _comment(caller: Caller, issue: Json, text: str) -> Json:
    return COMMENTS.add(caller, {"issueId": issue["id"], "comment": text}, under=issue)


def _attachments(caller: Caller, issue: Json) -> list[Json]:
    return [_described(issue, attachment) for attachment in ATTACHMENTS.children_of(caller, issue)]


def _described(issue: Json, attachment: Json) -> Json:
    url = f"{ROOT}/issues/{issue['id']}/attachments/{attachment['id']}"
    return attachment | {"issueId": issue["id"], "filename": attachment["name"], "url": url}
