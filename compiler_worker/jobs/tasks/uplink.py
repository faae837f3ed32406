"""Making a token map."""

from msgspec import Struct

from compiler_worker import patches
from maskwire import TokenMap, Vocabulary


class Mapped(Struct):
    remote_fingerprint: str
    data: bytes
    compressed: bytes


class MapTokens(Struct):
    local_pack: bytes
    remote_pack: bytes

    def run(self) -> Mapped:
        table = TokenMap.build(Vocabulary.from_bytes(self.local_pack), Vocabulary.from_bytes(self.remote_pack))
        data = bytes(table.data)
        return Mapped(table.remote_fingerprint, data, patches.compress(data))
