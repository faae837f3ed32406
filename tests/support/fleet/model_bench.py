"""A real device that takes models from a registry that the test plays by hand, over real HTTP or from a bundle."""

import asyncio
import contextlib
import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from msgspec.structs import replace

from compiler_worker import compile_schema
from device_agent.sync.model_delivery import ModelDelivery
from device_agent.sync.model_info import read_model_info
from device_agent.sync.models.sources import StoredModels
from maskwire import Vocabulary
from maskwire.protocol.messages import DesiredModel, ModelSwitch
from maskwire.protocol.offline_bundle import BlobFolder
from tests.support.fleet.bench import Bench
from tests.support.tiny_models import write_tiny_model

SCHEMAS = {version: {"enum": [version, "no"], "description": "Answer."} for version in ("1.0.0", "1.1.0")}


class TinyModel:
    """A model's file, its vocabulary, and an artifact for each version of one schema."""

    def __init__(self, folder, name, architecture="llama", **options):
        self.path = write_tiny_model(folder / f"{name}.gguf", architecture, **options)
        self.vocabulary, data = Vocabulary.from_gguf(self.path), self.path.read_bytes()
        self.desired = DesiredModel(name, hashlib.sha256(data).hexdigest(), len(data), self.vocabulary.fingerprint)
        self.artifacts = {each: bytes(compile_schema(SCHEMAS[each], self.vocabulary).data) for each in SCHEMAS}


class ModelBench(Bench):
    """It runs `own` and answer 1.0.0. `bundle` has the files of all the models that were offered."""

    def __init__(self, store, own, bundle):
        super().__init__(store, own.vocabulary)
        self.own, self.bundle, self.trials = own, BlobFolder(bundle), []
        file = read_model_info(own.path, tokenizer=False).file
        store.save(replace(store.identity(), model=str(own.path), model_file=file))
        (bundle / "blobs").mkdir(parents=True)
        self.restart()
        self.send(self.state_for(own))

    def state_for(self, running, version="1.0.0"):
        self.use(running.vocabulary)
        return self.state(answer=self.release(version, running.artifacts[version]))

    def offer(self, following, running, version="1.0.0"):
        """The state that moves a device from `running` to `following`."""
        shutil.copy(following.path, self.bundle.path(following.desired))
        after = self.state_for(following, version)
        return replace(
            self.state_for(running, version),
            models={"language": None if following is self.own else following.desired},
            switch=ModelSwitch(after.vocabulary, after.pack, after.schemas),
        )

    def delivery(self, *, online=False, real_trial=False):
        source = StoredModels(self.store.models, None if online else self.bundle)

        async def note(model, role, beside):
            self.trials.append(model.name)

        if not real_trial:
            source.try_loading = note
        return ModelDelivery(self.device, source, self.run)

    def attempt(self, **options):
        asyncio.run(self.delivery(**options).attempt(self.device.model_job))

    def move(self, following, running):
        self.send(self.offer(following, running))
        self.attempt()

    def runs(self, model, version="1.0.0"):
        """Whether an application would now get that model's bytes, with its own pack and artifact."""
        snapshot = self.store.snapshot()
        found = snapshot.model_path, snapshot.vocabulary_path, snapshot.schemas["answer"].path
        return [path.read_bytes() for path in found] == [
            model.path.read_bytes(),
            bytes(model.vocabulary.data),
            model.artifacts[version],
        ]

    @property
    def progress(self):
        return self.reports[-1].model_progress.get("language")

    @property
    def stored(self):
        return {path.name.partition(".")[0] for path in self.store.directory.glob("delivered/*")}


@contextlib.contextmanager
def file_server(data):
    """Serves `data` with ranges. Set `cut_after` to drop connections, and `ranges` to False to ignore the header."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.offsets.append(asked := int(self.headers["Range"].removeprefix("bytes=").rstrip("-")))
            rest = data[asked:] if server.ranges else data
            self.send_response(206 if server.ranges else 200)
            self.send_header("Content-Length", str(len(rest)))
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(rest[: server.cut_after])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.offsets, server.cut_after, server.ranges = [], None, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
