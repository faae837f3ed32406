"""Which version a publish gets, decided from a schema's history with no I/O."""

from dataclasses import dataclass

from semver import Version

from maskwire.protocol import check_version
from registry.errors import Conflict


@dataclass(frozen=True)
class History:
    """A schema's versions at one instant, as the SHA-256 of each one's text."""

    name: str
    versions: dict[str, str]

    def version_for(self, sha256: str, stated: str | None) -> str:
        """The version that already has this content, or else the stated one, or else the next minor."""
        same = next((version for version, content in self.versions.items() if content == sha256), None)
        if same is not None:
            if stated not in (None, same):
                raise Conflict(f"this content is already {self.name} {same}, so it cannot also be {stated}")
            return same
        known = sorted(map(Version.parse, self.versions))
        if stated is None:
            return check_version(str(known[-1].bump_minor())) if known else "1.0.0"
        if stated in self.versions:
            raise Conflict(f"{self.name} {stated} already exists with other content, and a version never changes")
        wanted = Version.parse(stated)
        if later := [version for version in known if version.major == wanted.major and version > wanted]:
            raise Conflict(f"{self.name} already has {later[-1]}; a new version of major {wanted.major} must be higher")
        return stated
