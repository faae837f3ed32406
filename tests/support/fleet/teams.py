"""A team in a rig, with its own client and devices."""

from maskwire.client import Client
from maskwire.resources.rollouts import RolloutRequest


class Team:
    def __init__(self, rig, name, model):
        self.rig, self.name, self._model = rig, name, model
        self.token = rig.client.create_token(f"{name}-admin", "admin", team=name).token
        self.client = rig._cleanup.enter_context(Client(rig.url, self.token))
        self._batches = 0

    def add_device(self, **labels):
        self._batches += 1
        token = self.client.create_enrolment_token(f"{self.name}-batch-{self._batches}", labels=labels).token
        return self.rig.add_device(self._model, token=token)

    def publish(self, name, schema):
        job = self.client.publish(name, schema)
        self.rig.work()
        return self.client.wait(job)

    def deploy(self, name, schema, **labels):
        version = self.publish(name, schema).result.version
        selector = {key: [value] for key, value in labels.items()}
        rollout = self.client.roll_out(name, RolloutRequest(version, all=True, labels=selector))
        self.rig.settle()
        return rollout
