"""A typed Python client for the registry's REST API."""

from maskwire.client.access import AccessCalls
from maskwire.client.connection import DEFAULT_WAIT_SECONDS, PublishRefused, RegistryError
from maskwire.client.devices import DeviceCalls
from maskwire.client.evaluation import EvaluationCalls
from maskwire.client.models import ModelCalls
from maskwire.client.review import ReviewCalls
from maskwire.client.rollouts import RolloutCalls
from maskwire.client.schemas import SchemaCalls
from maskwire.client.training import TrainingCalls
from maskwire.resources.checks import Mode

__all__ = ["DEFAULT_WAIT_SECONDS", "Client", "Mode", "PublishRefused", "RegistryError"]


class Client(
    SchemaCalls, EvaluationCalls, ReviewCalls, TrainingCalls, AccessCalls, RolloutCalls, ModelCalls, DeviceCalls
):
    """Calls one registry with one token. Close it, or use it in a `with` block."""
