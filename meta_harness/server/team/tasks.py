"""A board of tasks, in four stages."""

from typing import Literal, get_args

from fastapi import APIRouter

from meta_harness.server.access import RunReader, RunWriter
from meta_harness.server.records import Kind
from meta_harness.server.wire import ROOT, WORKSPACE, Body, Json, Limit, Offset, Text, Title

router = APIRouter(tags=["tasks"])
TASKS = Kind("task", "runs", "task_event")
Stage = Literal["Queued", "In Progress", "Verification", "Complete"]


class NewTask(Body):
    title: Title
    description: Text | None = None
    status: Stage = "Queued"
    owner: Title | None = None
    workspace_id: str | None = None


class TaskChange(Body):
    title: Title | None = None
    description: Text | None = None
    status: Stage | None = None
    owner: Title | None = None


@router.get(ROOT + "/tasks")
@router.get(WORKSPACE + "/tasks")
def list_tasks(
    caller: RunReader, status: Stage | None = None, limit: Limit = 1000, offset: Offset = 0
) -> Json:
    """Tasks, the newest first."""
    return {
        "workspaceId": caller.visible,
        "stages": get_args(Stage),
        "total": TASKS.count(caller, status=status),
        "tasks": TASKS.find(caller, limit, offset, status=status),
    }


@router.post(ROOT + "/tasks", status_code=201)
@router.post(WORKSPACE + "/tasks", status_code=201)
async def create_task(caller: RunWriter, body: NewTask) -> Json:
    """Add a task."""
    return {"success": True, "task": TASKS.add(caller.within(body.workspace_id), body.model_dump())}


@router.patch(ROOT + "/tasks/{id}")
@router.patch(WORKSPACE + "/tasks/{id}")
async def change_task(caller: RunWriter, id: str, body: TaskChange) -> Json:
    """Move a task to another stage, or change its title, description or owner."""
    task = TASKS.change(caller, TASKS.get(caller, id), body.model_dump(exclude_none=True))
    return {"success": True, "task": task}


@router.delete(ROOT + "/tasks/{id}")
@router.delete(WORKSPACE + "/tasks/{id}")
async def delete_task(caller: RunWriter, id: str) -> Json:
    """Delete a task."""
    TASKS.remove(caller, TASKS.get(caller, id))
    return {"success": True, "id": id}
