"""`claim`: where `tsq run` waits until its job may start."""

from tsq.daemon.requests.parts import Parts
from tsq.daemon.shared import NotYet
from tsq.daemon.socket import Request
from tsq.protocol.messages import Claim, Claimed


def claim(parts: Parts, request: Request, asked: Claim) -> Claimed:
    job = parts.index.job(asked["job"])
    if job.outcome or not job.task.waiter:
        return {}
    # When the job starts, the local backend answers with the attempt's descriptors.
    parts.local.waiters[job.task.waiter] = request
    raise NotYet
