"""An agent's store, written as a rollout would leave it."""

from compiler_worker import compile_schema
from device_agent.store.records import STORE_FORMAT, DeviceIdentity, InstalledArtifact, Manifest, ManifestEntry
from device_agent.store.writer import StoreWriter
from maskwire.labels.examples import dump_examples
from maskwire.protocol.definitions import EXAMPLES
from maskwire.protocol.messages import Blob


def artifact_of(schema, vocabulary):
    settings = schema.get("x-maskwire", {})
    options = {"whitespace": settings.get("whitespace", "fixed"), "defer": settings.get("defer", ())}
    return compile_schema(schema, vocabulary, **options).data


class RolledOut:
    """A store without a model. Each change removes the files that are no longer active, as the agent does."""

    def __init__(self, directory, vocabulary, schemas=None):
        self.directory, self._vocabulary, self._entries = directory, vocabulary, {}
        directory.mkdir(exist_ok=True)
        for name, schema in (schemas or {}).items():
            self.activate(name, "1.0.0", schema)

    def activate(self, name, version, schema, examples=()):
        with StoreWriter(self.directory) as writer:

            def stored(data):
                writer.add_blob(Blob.of(data), data)
                return Blob.of(data)

            files = {EXAMPLES: stored(dump_examples(examples))} if examples else {}
            artifact, pack = stored(artifact_of(schema, self._vocabulary)), stored(bytes(self._vocabulary.data))
            self._entries[name] = ManifestEntry(InstalledArtifact(version, artifact, "whole", 0, files=files))
            known = {"model": None, "vocabulary": self._vocabulary.fingerprint}
            writer.save(Manifest(STORE_FORMAT, pack, self._entries, **known))
            writer.save(DeviceIdentity(STORE_FORMAT, "0" * 32, "test", registry="", broker="", **known))
            active = [each.active for each in self._entries.values()]
            kept = [pack, *(blob for each in active for blob in (each.artifact, *each.files.values()))]
            writer.sweep({blob.sha256 for blob in kept}, set())
