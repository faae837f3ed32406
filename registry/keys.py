"""The registry's keys. Private keys live in files; the database holds only the signed lists of public ones."""

from pathlib import Path

import msgspec
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.files import write_atomically
from maskwire.messages import KeyList, Refused
from maskwire.signing import Envelope, KeyFileError, SigningKey, key_fingerprint, verify_chain
from registry import fleet
from registry.errors import SetupError
from registry.tables.fleet import SignedKeyList

ROOT_KEY = "root.key"
ONLINE_KEY = "online.key"
KEY_LISTS = "keys.json"


def create(directory: Path) -> str:
    """Makes a root key, an online key and the first key list. Returns the root's fingerprint."""
    for name in (ROOT_KEY, ONLINE_KEY, KEY_LISTS):
        if (directory / name).exists():
            raise KeyFileError(f"{directory / name} already exists, and a key is never overwritten")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    root, online = SigningKey(), SigningKey()
    root.save(directory / ROOT_KEY)
    online.save(directory / ONLINE_KEY)
    first = root.sign(KeyList(number=1, root=root.public, online=(online.public,)))
    write_atomically(directory / KEY_LISTS, msgspec.json.encode([first]))
    return key_fingerprint(root.public)


def read_chain(path: Path) -> list[Envelope]:
    try:
        chain = msgspec.json.decode(path.read_bytes(), type=list[Envelope])
        if not verify_chain(chain):
            raise KeyFileError(f"{path} holds no key list")
    except OSError as error:
        raise KeyFileError(f"cannot read the key lists {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, Refused) as error:
        raise KeyFileError(f"{path} is not a chain of signed key lists: {error}") from error
    return chain


async def install(session: AsyncSession, chain: list[Envelope]) -> None:
    """Records the lists that the database lacks. The chain may grow but never change, or devices would be cut off."""
    await fleet.lock(session)
    known = await stored_chain(session)
    if any(ours.payload != theirs.payload for ours, theirs in zip(known, chain, strict=False)):
        root = key_fingerprint(known[0].unverified(KeyList).root)
        raise SetupError(f"these are not the keys that the database was set up with, whose first root is {root}")
    for envelope in chain[len(known) :]:
        session.add(SignedKeyList(number=envelope.unverified(KeyList).number, envelope=envelope.encode()))


async def stored_chain(session: AsyncSession) -> list[Envelope]:
    rows = await session.scalars(select(SignedKeyList.envelope).order_by(SignedKeyList.number))
    return [Envelope.decode(row) for row in rows]


async def root_fingerprint(session: AsyncSession) -> str:
    if not (chain := await stored_chain(session)):
        raise SetupError("the registry has no keys yet: set MASKWIRE_KEY_LIST_FILE, or start the gateway once")
    return key_fingerprint(chain[-1].unverified(KeyList).root)
