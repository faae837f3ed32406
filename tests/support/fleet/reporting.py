"""A device in a rig that reports cases through its real outbox, with a scripted model."""

from device_agent import FieldResult
from device_agent.generation.active_grammars import ActiveGrammars
from device_agent.store.reader import StoreReader
from device_agent.uplink.cases import LocalCase
from device_agent.uplink.client import RegistryUplink
from device_agent.uplink.corrections import CorrectionReporter
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import RegisteredSchema
from device_agent.uplink.outbox import Outbox
from maskwire.labels.examples import Example
from maskwire.settings import Settings

DELIVERY = {
    "type": "object",
    "properties": {
        "item": {"type": "string"},
        "count": {"type": "integer", "maximum": 5000},
        "phone": {"type": "string", "pattern": r"^1[3-9]\d{9}$"},
    },
    "x-maskwire": {"upload_cases": True, "privacy": {"private": ["/phone"]}},
}


class ReportingDevice:
    def __init__(self, device, name):
        self.id, self.directory, self.name = device.id, device.store.directory, name
        pinned = ActiveGrammars(StoreReader(self.directory)).get(name)
        self._grammar = pinned.grammar
        self._origin = RegisteredSchema(name, pinned.version, RegistryUplink(self.directory))

    def flag(self, text, confidence=0.5, *, kind="flagged", **values):
        """Reports values of which the first is flagged."""
        found = {f"/{key}": FieldResult(value, None, 0.99, False) for key, value in values.items()}
        first, value = next(iter(values.items()))
        found[f"/{first}"] = FieldResult(value, None, confidence, True, "uncertain")
        gate = PrivacyGate(self._grammar, Settings.of(self._grammar.schema), {"share_text": True}, self._origin)
        step = gate.report(LocalCase(kind, text, values, None, found))
        assert step.outcome == "done", step
        self.send()

    def correct(self, text, **values):
        example = Example(text, {"phone": None} | values)
        receipt = CorrectionReporter(self._grammar, self._origin).report(example, {}, share_text=True)
        assert receipt.leaves_device, receipt
        self.send()

    def send(self):
        while Outbox(self.directory).send_batch():
            pass
