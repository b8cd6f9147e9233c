"""A Batch account with one pool."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fakes.azure.batch_vm import Run, Vm
from fakes.azure.server import Refusal, Reply, Request, Route, Service, timestamp
from fakes.azure.swagger import Json
from harness import Podman

POOL = "docker-pool"


@dataclass
class Task:
    body: Json
    state: str = "active"
    execution: Json = field(default_factory=lambda: {"retryCount": 0, "requeueCount": 0})
    run: Run | None = None

    def start(self) -> None:
        self.state, self.execution["startTime"] = "running", timestamp()

    def requeue(self, *, counted: bool) -> None:
        """Batch counts a requeue that a user caused, and not one that follows the failure of a VM."""
        if self.run:
            self.run.remove()
        self.state, self.run = "active", None
        self.execution["requeueCount"] += counted

    def complete(self, code: int | None, failure: str | None) -> None:
        self.state = "completed"
        self.execution |= {"endTime": timestamp()} | ({} if code is None else {"exitCode": code})
        if failure:
            self.execution["failureInfo"] = {"category": "usererror", "code": failure, "message": f"{failure}."}


@dataclass
class Job:
    body: Json
    state: str = "active"
    tasks: dict[str, Task] = field(default_factory=dict)


def _select(request: Request, whole: Json) -> Json:
    fields = request.query.get("$select")
    return {name: value for name, value in whole.items() if not fields or name in fields.split(",")}


def _new_body(request: Request) -> Json:
    if request.headers.get("content-type", "").replace(" ", "").split(";")[:2] != [
        "application/json",
        "odata=minimalmetadata",
    ]:
        raise Refusal(400, "InvalidHeaderValue")
    if len(request.body) > 1 << 20:
        raise Refusal(413, "RequestBodyTooLarge")
    if not re.fullmatch(r"[\w-]{1,64}", request.json()["id"], re.ASCII):
        raise Refusal(400, "InvalidPropertyValue")
    return request.json()


class Batch(Service):
    """Without a Podman the pool has no VM, and tasks stay as a test leaves them."""

    SPEC = "batch/BatchService.json"
    API_VERSION = "2024-02-01.19.0"

    def __init__(self, podman: Podman | None = None) -> None:
        super().__init__()
        self.vm = Vm(podman) if podman else None
        self.pool: Json = {"id": POOL, "state": "active"}
        self.jobs: dict[str, Job] = {}

    def audiences(self) -> set[str]:
        return {"https://batch.core.windows.net/"}

    def error_body(self, code: str, message: str) -> Json:
        return {"code": code, "message": {"lang": "en-US", "value": f"{message}\nTime:{timestamp()}"}}

    def environment(self) -> dict[str, str]:
        auth_file = str(self.identity.auth_file(self.url))
        return {"AZURE_AUTH_LOCATION": auth_file, "AZURE_BATCH_ENDPOINT": self.url, "AZURE_BATCH_POOLID": POOL}

    def routes(self) -> Sequence[Route]:
        task = "/jobs/([^/]+)/tasks/([^/]+)"
        return [
            ("GET /pools/([^/]+)", self._get_pool),
            ("GET /jobs", self._list_jobs),
            ("POST /jobs", self._add_job),
            ("GET /jobs/([^/]+)", lambda request, job: Reply(200, self._describe_job(request, self._job(job)))),
            ("GET /jobs/([^/]+)/tasks", self._list_tasks),
            ("POST /jobs/([^/]+)/tasks", self._add_task),
            (f"GET {task}", lambda request, *ids: Reply(200, self._describe(request, self._task(*ids)))),
            (f"DELETE {task}", self._delete),
            (f"POST {task}/terminate", self._terminate),
            (f"(?:GET|HEAD) {task}/files/(.+)", self._file),
        ]

    def tasks(self, pod: Json | None = None) -> list[Task]:
        with self.lock:
            tasks = [task for job in self.jobs.values() for task in job.tasks.values()]
        return [task for task in tasks if not pod or pod["metadata"]["uid"] in task.body.get("displayName", "")]

    def _get_pool(self, request: Request, pool: str) -> Reply:
        if pool.lower() != POOL:
            raise Refusal(404, "PoolNotFound")
        return Reply(200, _select(request, self.pool))

    def _job(self, job: str) -> Job:
        if job.lower() not in self.jobs:
            raise Refusal(404, "JobNotFound")
        return self.jobs[job.lower()]

    def _describe_job(self, request: Request, job: Job) -> Json:
        return _select(request, job.body | {"state": job.state})

    def _list_jobs(self, request: Request) -> Reply:
        return self.page(request, [self._describe_job(request, job) for job in self.jobs.values()], "odata.nextLink")

    def _add_job(self, request: Request) -> Reply:
        body = _new_body(request)
        if existing := self.jobs.get(body["id"].lower()):
            raise Refusal(409, "JobBeingDeleted" if existing.state == "deleting" else "JobExists")
        self.jobs[body["id"].lower()] = Job(body)
        return Reply(201)

    def _add_task(self, request: Request, job_id: str) -> Reply:
        job, body = self._job(job_id), _new_body(request)
        if job.state in ("completed", "deleting"):
            raise Refusal(409, "JobCompleted" if job.state == "completed" else "JobBeingDeleted")
        if len(body["commandLine"]) > 32768 or len(body.get("displayName", "")) > 1024 or "containerSettings" in body:
            raise Refusal(400, "InvalidPropertyValue")
        if body["id"].lower() in job.tasks:
            raise Refusal(409, "TaskExists")
        task = job.tasks[body["id"].lower()] = Task(body)
        if self.vm and job.state == "active":
            task.run = self.vm.start(body)
            task.start()
        return Reply(201)

    def _task(self, job: str, task: str) -> Task:
        if found := self._job(job).tasks.get(task.lower()):
            return self._refreshed(found)
        raise Refusal(404, "TaskNotFound")

    def _refreshed(self, task: Task) -> Task:
        if task.state == "running" and task.run and (code := task.run.process.poll()) is not None:
            task.complete(code, "FailureExitCode" if code else None)
        return task

    def _describe(self, request: Request, task: Task) -> Json:
        return _select(request, task.body | {"state": task.state, "executionInfo": task.execution})

    def _list_tasks(self, request: Request, job: str) -> Reply:
        tasks = [self._describe(request, self._refreshed(task)) for task in self._job(job).tasks.values()]
        return self.page(request, tasks, "odata.nextLink")

    def _terminate(self, _: Request, job: str, task_id: str) -> Reply:
        task = self._task(job, task_id)
        if task.state == "completed":
            raise Refusal(409, "TaskCompleted")
        if task.run:
            task.run.kill()
        task.complete(None, "TaskEnded")
        return Reply(204)

    def _delete(self, _: Request, job: str, task_id: str) -> Reply:
        if run := self._task(job, task_id).run:
            run.remove()
        del self._job(job).tasks[task_id.lower()]
        return Reply(200)

    def _file(self, request: Request, job: str, task_id: str, path: str) -> Reply:
        task = self._task(job, task_id)
        if task.state == "active":
            raise Refusal(409, "OperationInvalidForCurrentState")
        if not task.run:
            raise Refusal(409, "TaskFilesUnavailable", "The files of the specified task are unavailable.")
        # Nothing promises that Batch follows a link.
        if (task.run.folder / path).is_symlink():
            raise Refusal(404, "FileNotFound")
        try:
            content = (task.run.folder / path).read_bytes()
        except FileNotFoundError:
            raise Refusal(404, "FileNotFound") from None
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("ocp-range", "")):
            first, last = map(int, wanted.groups())
            if first > last or first >= len(content):
                raise Refusal(416, "InvalidRange")
            content = content[first : last + 1]
        return Reply(200, content)

    def close(self) -> None:
        for task in self.tasks():
            if task.run:
                task.run.remove()
        super().close()
