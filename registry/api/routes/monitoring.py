"""Routes for metrics, the quality view and drift advice."""

from litestar import Response
from litestar.params import FromPath, FromQuery

from maskwire.resources.quality import DEFAULT_DAYS, QualityReport
from maskwire.resources.rollouts import DriftReport
from registry.api.routing import Db, Filter, RouteGroup, Session, for_readers
from registry.auth.tokens import Role
from registry.monitoring import drift, gauges, quality
from registry.process import metrics

_unversioned = RouteGroup("", Role.READER)


@_unversioned.get("/metrics", media_type="text/plain")
async def read_metrics(db: Db) -> Response[str]:
    """Read the metrics of this replica and of the fleet, in Prometheus's text format."""
    return Response((await gauges.render(db)).decode(), headers={"Content-Type": metrics.MEDIA_TYPE})


@for_readers.get("/schemas/{name:str}/quality", errors=[404])
async def read_quality(
    session: Session, name: FromPath[str], version: Filter = "", days: FromQuery[int] = DEFAULT_DAYS
) -> QualityReport:
    """Read the documents, errors, flags, scores and latency that devices counted, by version, model and day."""
    return await quality.read(session, name, days, version)


@for_readers.get("/schemas/{name:str}/drift", errors=[404])
async def read_drift(session: Session, name: FromPath[str], version: Filter = "") -> DriftReport:
    """Read drift advice and a suggested schema. The default version is the one that most devices run."""
    return await drift.advise(session, name, version or None)
