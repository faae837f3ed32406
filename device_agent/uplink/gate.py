"""The privacy gate. Content leaves only if the schema allows it and the application has agreed."""

import dataclasses
import logging
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from device_agent.results import GenerationOptions, Result, Step
from device_agent.uplink import interface
from device_agent.uplink.interface import RegisteredSchema, UplinkForbiddenError, UplinkUnavailableError
from device_agent.uplink.redaction import FieldRedactor
from maskwire import Grammar
from maskwire.errors import MissingExtraError
from maskwire.jsontools.pointers import split_pointer
from maskwire.resources.uplink import MAX_QUESTION_CHARS, TimedWord
from maskwire.settings import Privacy, Settings

if TYPE_CHECKING:
    from device_agent.uplink.cases import LocalCase
    from maskwire.validator import Violation

# The reasons for a flag that mean that a guard stopped the result.
STOPPED = frozenset({"not_granted", "unconfirmed", "guard"})

log = logging.getLogger(__name__)


class PrivacyGate:
    """Decides what one generation may send, and removes the private fields from it."""

    def __init__(
        self, grammar: Grammar, settings: Settings, options: GenerationOptions, origin: RegisteredSchema | None
    ) -> None:
        # A bound list says what is in someone's home, so the cloud is shown the schema as it was published.
        self._grammar, self._settings, self._options, self.origin = grammar.unbound, settings, options, origin

    @cached_property
    def root(self) -> FieldRedactor:
        return FieldRedactor.root(self._grammar, self._settings)

    def ask(self, pointer: str, document: Any, first: Any) -> str | Sequence[int]:
        """Asks the cloud for a value. `first` is the document before repair, whose private values are removed too."""
        origin, uplink = self._require(self._settings.privacy.cloud_completion)
        if (text := self._options.get("cloud_text")) is None:
            raise UplinkForbiddenError("the application passed no cloud_text")
        if len(text) > MAX_QUESTION_CHARS:  # before the search for private values, whose cost grows with it
            raise UplinkUnavailableError(f"cloud_text is over the limit of {MAX_QUESTION_CHARS:,} characters")
        place, value = self.root, document
        for step in split_pointer(pointer):
            if isinstance(value, dict) and step not in place.field.names():
                raise UplinkForbiddenError("the field's path has a key that the model wrote, which may be private")
            place, value = place.child(step), value.get(step) if isinstance(value, dict) else value[int(step)]
        if place.is_private:
            raise UplinkForbiddenError("the field is private")
        text = self.root.scrub(text, document, first)
        question = interface.CloudQuestion(
            name=origin.name, version=origin.version, pointer=pointer, schema=place.outline(), text=text
        )
        return uplink.complete(question, self._settings.recovery.timeout)

    def word_times(
        self, *, share_audio: bool, language: str | None, timeout: float
    ) -> Callable[[bytes], Sequence[TimedWord]]:
        """Returns the function that sends a FLAC file to the cloud for its word times, if a recording may leave."""
        # A call's own settings can keep more on the device than the published ones do, but not less.
        published = Settings.of(self._grammar.schema)
        if not (published.send_audio and self._settings.send_audio):
            raise UplinkForbiddenError("the schema does not set x-maskwire.send_audio")
        if self.root.is_private or self.root.next_steps or self.root.has_marks:
            raise UplinkForbiddenError("the schema has private fields, which cannot be removed from a recording")
        origin, uplink = self._require(True)
        if share_audio is not True:
            raise UplinkForbiddenError("the application did not pass share_audio=True")
        code = language and language.lower().replace("_", "-").partition("-")[0]
        if not 0 < timeout <= 600 or (code and not re.fullmatch("[a-z]{2,3}", code)):
            raise ValueError("timeout must be above 0 and at most 600 seconds, and language a code such as en or zh")
        known = {"name": origin.name, "version": origin.version}
        return lambda flac: uplink.word_times(
            interface.SharedRecording(**known, flac=flac, language=code or None), timeout
        )

    def check(self, document: Any) -> Sequence["Violation"]:
        """Sends the document to the webhook, and returns the rules that it breaks."""
        origin, uplink = self._require(self._settings.privacy.webhook)
        return uplink.check(self._shared(origin, document), self._settings.recovery.timeout)

    def upload(self, document: Any) -> Step:
        """Queues the document for upload, and returns a step that says whether that worked."""
        try:
            origin, uplink = self._require(self._settings.privacy.upload)
            uplink.upload(self._shared(origin, document))
        except UplinkUnavailableError as error:
            return Step("upload", ("",), error.outcome, str(error))
        return Step("upload", ("",), "done")

    def with_report(self, result: Result, text: str) -> Result:
        """Reports a result that needs review, if the schema asks for such cases, and adds the step that says so."""
        if result.status == "valid" or not self._settings.upload_cases:
            return result
        from device_agent.uplink.cases import LocalCase

        is_stopped = any(each.reason in STOPPED for each in result.fields.values())
        time, document = self._options.get("reference_time"), {} if result.best_guess is None else result.best_guess
        step = self.report(LocalCase("stopped" if is_stopped else "flagged", text, document, time, result.fields))
        return dataclasses.replace(result, steps=(*result.steps, step))

    def report(self, case: "LocalCase") -> Step:
        """Queues a case for review, and returns a step that says whether that worked. It never raises an error."""
        try:
            self._report(case)
        except UplinkUnavailableError as error:
            return Step("report", ("",), error.outcome, str(error))
        except ModuleNotFoundError:
            return Step("report", ("",), "unavailable", str(MissingExtraError("reading numbers and dates", "llama")))
        except Exception as error:  # its message is not logged, because it may quote the text
            log.error("a case could not be reported (%s)", type(error).__name__)
            return Step("report", ("",), "unavailable", f"the case could not be prepared ({type(error).__name__})")
        return Step("report", ("",), "done")

    def _report(self, case: "LocalCase") -> None:
        from device_agent.uplink.cases import CaseMaker

        # A call's own settings can keep more on the device than the published ones do, but not less.
        published = Settings.of(self._grammar.schema)
        if not (published.upload_cases and self._settings.upload_cases):
            raise UplinkForbiddenError("the schema does not set x-maskwire.upload_cases")
        origin, uplink = self._require(True)
        if self._options.get("share_text") is not True:
            raise UplinkForbiddenError("the application did not pass share_text=True (--share-text)")
        if not case.text.strip():
            raise UplinkForbiddenError("the request has no words of the user's")
        private = Privacy(private=(*published.privacy.private, *self._settings.privacy.private))
        maker = CaseMaker(self._grammar, FieldRedactor.root(self._grammar, Settings(privacy=private)), case)
        uplink.report(origin.name, origin.version, *maker.make(uplink.case_secret(origin.name, case.text)))

    def _require(self, allowed: bool) -> tuple[RegisteredSchema, interface.Uplink]:
        if not allowed:
            raise UplinkForbiddenError("the schema's privacy settings do not allow it")
        if self.origin is None or self.origin.uplink is None:
            raise UplinkForbiddenError("the schema is not from a registry")
        return self.origin, self.origin.uplink

    def _shared(self, origin: RegisteredSchema, document: Any) -> interface.SharedDocument:
        if self._options.get("share") is not True:
            raise UplinkForbiddenError("the application did not pass share=True (--share)")
        return interface.SharedDocument(name=origin.name, version=origin.version, document=self.root.public(document))
