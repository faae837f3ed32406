"""Plans what a device installs together with another language model: every schema, built for that model."""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.definitions import LANGUAGE
from maskwire.protocol.messages import AppliedModel, DesiredModel, OwnModel
from registry.db.tables.models import role_of, subject_of
from registry.planning import targets
from registry.planning.catalog import load_release
from registry.planning.targets import DeviceFacts, DeviceTarget, RolloutCatalog, RolloutFacts


class SwitchPlanner:
    """Plans the switches of one batch of devices."""

    def __init__(self, session: AsyncSession, catalog: RolloutCatalog) -> None:
        self._session, self._catalog = session, catalog
        self._releases: dict[tuple[str, str], RolloutFacts | None] = {}

    async def add_switch(
        self, target: DeviceTarget, device: DeviceFacts, running: Mapping[str, AppliedModel]
    ) -> DeviceTarget:
        """Returns the target, with a switch if it names a language model that the device does not run."""
        if subject_of(LANGUAGE) not in target.models:
            return target
        choice = target.models[subject_of(LANGUAGE)]
        model: DesiredModel | OwnModel | None = choice.model if choice else device.own_model
        wanted = AppliedModel(choice.version, choice.artifact.sha256) if choice else None
        if wanted == running.get(LANGUAGE) or model is None or model.vocabulary is None:
            return target
        after = replace(device, vocabulary=model.vocabulary, formats=device.formats.for_base(model.base), copied=False)
        switch = targets.desired_target(after, self._catalog)
        # A state leaves out a schema that no rollout sends any more, and the device keeps it. It needs a build too.
        schemas, lacking = dict(switch.schemas), list(switch.lacking)
        for name, version in device.running.items() if switch.pack else ():
            if not (name in schemas or name in switch.withdrawn or role_of(name)):
                if (name, version) not in self._releases:
                    self._releases[name, version] = await load_release(self._session, name, version)
                kept, problem = targets.first_built(after, name, list(filter(None, [self._releases[name, version]])))
                schemas |= {name: kept} if kept else {}
                lacking += [problem] if problem and problem not in lacking else []
        switch = replace(switch, schemas=schemas, lacking=tuple(lacking), models={})
        return replace(target, switch=(model.vocabulary, switch))
