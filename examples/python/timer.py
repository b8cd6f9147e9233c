"""A provider in Python. Its pods are timers: each container runs for `seconds`, and then succeeds.

Nothing in memory outlives a call. With no backend to remember a pod, all that is known of it is in its handle.
"""

import builtins
import json
from dataclasses import asdict, dataclass, replace

from componentize_py_types import Err, Ok, Result
from wit_world import exports
from wit_world.imports import host, sink, types

SECOND = 1_000_000_000


@dataclass
class Timer:
    containers: list[str]
    start: int
    end: int
    exit_code: int = 0

    @staticmethod
    def of(id: types.WorkloadId) -> "Timer | None":
        return Timer(**json.loads(id.handle)) if id.handle else None

    def report(self) -> types.Report:
        left = self.end - host.now()
        running = left > 0
        ending = types.Termination(self.exit_code, "", "", self.start, self.end)
        state = types.ContainerState_Running(self.start) if running else types.ContainerState_Terminated(ending)
        return types.Report(
            state=types.WorkloadState.ACTIVE if running else types.WorkloadState.STOPPED,
            reason="",
            message="",
            ips=[],
            containers=[
                types.ContainerReport(name, 0, "", "", "", state, None, started=running, ready=running)
                for name in self.containers
            ],
            handle=None,
            recheck_ms=left // 1_000_000 + 1 if running else None,
        )

    def outcome(self) -> types.Outcome:
        return types.Outcome(handle=json.dumps(asdict(self)), again_ms=None, report=self.report())


def seconds() -> int:
    value = int(dict(host.settings())["seconds"])
    if not 0 <= value <= 86_400:
        raise Err(types.Error(types.ErrorKind.INVALID, "", "setting `seconds` must be from 0 to 86400", None))
    return value


class Provider(exports.Provider):
    def describe(self) -> types.Description:
        setting = types.Setting("seconds", types.SettingKind.INTEGER, "How long pods run", False, "5", False, [], [])
        return types.Description("timer", "0.1.0", "Runs each pod as a timer", [setting])

    def configure(self) -> types.Profile:
        seconds()
        return types.Profile(
            features=[],
            endpoints=[],
            files=[],
            os="linux",
            deduplicates=True,
            backend_restarts=False,
            backend_probes=True,
            # Each report says when to look again.
            polling=types.Polling(changing_ms=0, resting_ms=0, batch=1, per_minute=0),
        )

    def check(self) -> types.Health:
        return types.Health(capacity=[], pod_networks=[], runtime="timer://0.1.0", architecture="")


class Workloads(exports.Workloads):
    def create(self, workload: types.Workload) -> types.Outcome:
        names, now = [container.name for container in workload.containers], host.now()
        return (Timer.of(workload.id) or Timer(names, now, now + seconds() * SECOND)).outcome()

    def observe(self, ids: list[types.WorkloadId]) -> list[Result[types.Report | None, types.Error]]:
        return [Ok(timer.report() if timer else None) for timer in map(Timer.of, ids)]

    def stop(self, id: types.WorkloadId, grace_seconds: int) -> types.Outcome:
        timer, now = Timer.of(id), host.now()
        if timer and now < timer.end:
            return replace(timer, end=now, exit_code=143).outcome()
        return types.Outcome(None, None, None)

    def delete(self, id: types.WorkloadId) -> types.Outcome:
        return types.Outcome(None, None, None)

    def list(self) -> builtins.list[types.WorkloadId]:
        return []


class Logs(exports.Logs):
    def read(self, id: types.WorkloadId, request: types.LogRequest) -> str | None:
        if timer := Timer.of(id):
            lines = [(timer.start, f"{request.container} started, in Python\n"), (timer.end, "time is up\n")]
            sink.log_chunks([types.LogChunk(time, text.encode()) for time, text in lines if time <= host.now()])
        return None
