"""Loads a GGUF model, and generates a document from a grammar and a prompt."""

import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import device_agent.llama.bindings  # noqa: F401 (first, so that a missing extra is named)
from device_agent.errors import GenerationError, ModelError, PromptTooLong
from device_agent.generation.decoding.cancellation import cancellation_check
from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.decoding.turn import Turn, minimum_budget
from device_agent.generation.document import write_document
from device_agent.generation.guards import narrowed
from device_agent.generation.prompt import Prompt, build_messages, describe_schema, normalize_conversation
from device_agent.generation.schema_cache import finds_values
from device_agent.generation.stream import Stream
from device_agent.llama.branches import common_start
from device_agent.llama.calls import RunningCalls
from device_agent.llama.chat_template import ChatMessage, ChatTemplate, TemplateText
from device_agent.llama.engine import LlamaEngine
from device_agent.llama.lanes import keeping_turn
from device_agent.media.audio import Audio
from device_agent.media.images import Image
from device_agent.media.on_demand import ModelSource, OnDemand
from device_agent.media.transcript import Transcript
from device_agent.results import GenerationOptions, Result
from device_agent.uplink.interface import RegisteredSchema, counting_errors
from maskwire import Grammar, VocabularyError
from maskwire.adapter_file import base_fingerprint
from maskwire.matching.vocabulary import fingerprint_of
from maskwire.tokenizers.gguf import tokens_from_metadata
from maskwire.tokenizers.gguf_header import read_header
from maskwire.tokenizers.gguf_shards import count_tensors, shard_paths

if TYPE_CHECKING:
    from device_agent.fields import ModelParts
    from device_agent.generation.finders import FinderCache
    from device_agent.generation.images import Viewer
    from device_agent.generation.spoken.heard import Heard
    from device_agent.speech.recogniser import SpeechModel

DEFAULT_CONTEXT = 4096
MAX_THREADS = 256
MAX_GPU_LAYERS = 9999

_ROLES = ("system", "user", "assistant")
_NO_SPEECH_MODEL = (
    "a recording needs a speech model: give --speech-model openai/whisper-base (speech_model in Python), "
    "or roll one out to this device"
)
_NO_PROJECTOR = (
    "an image needs a vision model and its projector: give --model HuggingFaceTB/SmolVLM-256M-Instruct, "
    "or --projector FILE (projector in Python), or roll one out to this device"
)

Input = Prompt | Audio | Transcript | Image


class Model(AbstractContextManager["Model"]):
    """A loaded GGUF model. Threads may share it, and their generations are decoded together in batches."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        context: int = DEFAULT_CONTEXT,
        threads: int | None = None,
        gpu_layers: int | None = None,
        repack: bool = True,
        speech_model: ModelSource = None,
        projector: ModelSource = None,
        save_prefixes: bool = False,
    ) -> None:
        """With `repack`, llama.cpp may copy the weights into a layout that is faster, at the cost of their memory.

        `speech_model` hears recordings, and `projector` sees images. Each is loaded when it is first needed.
        With `save_prefixes`, its reading of every schema is kept on disk, so no schema may hold a user's data.
        """
        self.path, self._saves_prefixes, self._calls = Path(path), save_prefixes, RunningCalls()
        self.name = self.path.stem  # a Generator gives a delivered model its name in the registry
        if not (threads is None or 1 <= threads <= MAX_THREADS) or context < 1:
            raise GenerationError(f"threads must be from 1 to {MAX_THREADS}, and context at least 1")
        if gpu_layers is not None and not 0 <= gpu_layers <= MAX_GPU_LAYERS:
            raise GenerationError(f"gpu_layers must be from 0 to {MAX_GPU_LAYERS}")
        # Our reader goes first: it refuses files on which llama.cpp would abort the process.
        try:
            header = read_header(self.path)
            tensors = count_tensors(self.path, header)
            pieces, eos_ids = tokens_from_metadata(self.path, header.metadata)
        except VocabularyError as error:
            raise ModelError(str(error)) from None
        if not tensors:
            raise ModelError(f"{self.path} holds only a vocabulary; to generate, use a GGUF file with weights")
        self._stamp = _stamp(self.path)
        self.fingerprint, self._base = fingerprint_of(pieces, eos_ids), base_fingerprint(self.path)
        self.engine = LlamaEngine(self.path, context, threads, gpu_layers, repack=repack)
        if self.engine.size != len(pieces):
            raise ModelError(f"{self.path} changed while it was being loaded: try again")
        tokenizer, template = self.engine.tokenizer, header.metadata.get("tokenizer.chat_template")
        special_tokens = tokenizer.special_tokens([token for token, piece in enumerate(pieces) if not piece])
        self.chat = ChatTemplate(tokenizer, template if isinstance(template, str) else None, special_tokens)
        self.special_tokens = {special.name: special.token for special in special_tokens}
        self.codec = TokenCodec(pieces, eos_ids, tokenizer.tokenize)
        self.speech = OnDemand(speech_model, partial(_load_speech_model, self.engine.threads), _NO_SPEECH_MODEL)
        self.projector = OnDemand(projector, partial(_load_projector, weakref.proxy(self)), _NO_PROJECTOR)

    def generate(
        self,
        grammar: Grammar,
        prompt: Input,
        *,
        origin: RegisteredSchema | None = None,
        **options: Unpack[GenerationOptions],
    ) -> Result:
        """Generates a document. `prompt` is a text, an `Audio` or an `Image` to read, or a conversation to continue."""
        return self._generate(grammar, prompt, origin, options, None, None)

    def stream(
        self,
        grammar: Grammar,
        prompt: Input,
        *,
        origin: RegisteredSchema | None = None,
        **options: Unpack[GenerationOptions],
    ) -> Stream:
        """Works like `generate`, but runs in its own thread and shows the document as it grows."""
        return Stream(partial(self._generate, grammar, prompt, origin, options), is_json=grammar.schema is not None)

    def prepare(
        self, grammar: Grammar, *, origin: RegisteredSchema | None = None, **options: Unpack[GenerationOptions]
    ) -> None:
        """Learns from the examples now, so that the first document does not wait for that."""
        _check_options(options)
        self.check_vocabulary(grammar := narrowed(grammar, options.get("grant"), options.get("bind")))
        if finds_values(grammar):
            with self._exclusively(options):
                self._finders.get(grammar, options, origin).find("", progress=options.get("on_progress"))

    def read(
        self,
        grammar: Grammar,
        media: Audio | Transcript | Image,
        sampler: TokenSampler,
        options: GenerationOptions,
        origin: RegisteredSchema | None = None,
        *,
        instructions: str = "",
        on_change: Callable[[bytes], None] | None = None,
        check_open: Callable[[], None] | None = None,
    ) -> Result:
        """Fills a schema from a recording or an image."""
        _check_options(options)
        passed: dict[str, Any] = {"on_change": on_change, "check_open": check_open}
        if isinstance(media, Image):
            from device_agent.generation.images import read_image

            with self._calls.enter(options.get("cancel")), keeping_turn():  # the projector holds one image
                viewer = self.projector.get()
                return read_image(self, viewer, grammar, media, instructions, options, origin, **passed)
        from device_agent.generation.spoken.from_speech import from_speech

        with self._calls.enter(options.get("cancel")):
            if isinstance(media, Audio):  # a fault here is not the version's
                self.speech.get().check_language(options.get("language"))
            with counting_errors(origin):
                self.check_vocabulary(grammar)
                return from_speech(self, grammar, media, sampler, options, origin, instructions=instructions, **passed)

    def prompt_tokens(self, grammar: Grammar, prompt: Prompt) -> list[int]:
        """Returns the tokens that the model reads before it writes the document."""
        with self._exclusively({}):
            return self._tokens(self.messages(grammar, prompt), thinking=False)

    def messages(self, grammar: Grammar | None, prompt: Prompt, guidance: str = "") -> list[dict[str, str]]:
        """Returns the chat messages for `prompt`, with the schema and `guidance` added to the instructions."""
        if isinstance(prompt, str):
            if grammar is not None:
                return build_messages(grammar, prompt, guidance, system_role=self.chat.has_system_role)
            prompt = [{"role": "user", "content": prompt}]
        if not prompt or not all(map(_is_message, prompt)):
            raise GenerationError(f"the prompt must be a string, or messages with content and a role in {_ROLES}")
        guidance = "\n\n".join(filter(None, [guidance, describe_schema(grammar) if grammar else ""]))
        return normalize_conversation(prompt, guidance, system_role=self.chat.has_system_role)

    def is_stale(self) -> bool:
        """Returns whether one of the model's files has been replaced since it was loaded."""
        return _stamp(self.path) != self._stamp

    def check_vocabulary(self, grammar: Grammar) -> None:
        """Raises ModelError if `grammar` was compiled for another tokenizer."""
        if grammar.vocabulary.fingerprint != self.fingerprint:
            raise ModelError(
                f"the grammar is for vocabulary {grammar.vocabulary.fingerprint[:12]}, "
                f"but the tokenizer of {self.path} is {self.fingerprint[:12]}"
            )

    @contextmanager
    def turn(
        self,
        messages: Sequence[ChatMessage],
        sampler: TokenSampler,
        needed: int,
        options: GenerationOptions,
        tools: Sequence[Any] | None = None,
    ) -> Iterator[Turn]:
        """Holds a lane of the model, and yields a `Turn` that answers `messages`. The template lists `tools`."""
        _check_options(options)
        with self._in_lane(options):
            yield self._new_turn(messages, sampler, needed, options, tools)

    def fill(
        self,
        grammar: Grammar,
        text: str,
        sampler: TokenSampler,
        options: GenerationOptions,
        origin: RegisteredSchema | None = None,
        *,
        instructions: str = "",
        on_change: Callable[[bytes], None] | None = None,
        check_open: Callable[[], None] | None = None,
        heard: "Heard | None" = None,
    ) -> Result:
        """Fills a schema for which `finds_values` is true from `text`. `instructions` add to those of the schema."""
        from device_agent.generation.from_text import TextExtraction

        def open_turn(max_tokens: int) -> Turn:
            messages, own = self.messages(grammar, text, instructions), options | {"max_tokens": max_tokens}
            stack.enter_context(self._keeping_start(messages, text))
            turn = self._new_turn(messages, sampler, minimum_budget(grammar), own)
            turn.reason(options.get("reasoning_tokens", 0), self.special_tokens)
            return turn

        check_cancelled = cancellation_check(options, check_open)
        _check_options(options)
        _check_unicode("the prompt", text + instructions)
        with self._in_lane(options, check_open), ExitStack() as stack:
            finder = self._finders.get(grammar, options, origin)
            is_stopped = partial(self._is_stopped, options, origin, text)
            extraction = TextExtraction(
                grammar, text, options, origin, self.codec, open_turn, check_cancelled, is_stopped, heard
            )
            return extraction.run(finder, instructions, on_change)

    def close(self) -> None:
        """Refuses new calls, waits for those that run in other threads, and frees the model."""
        self.check_may_close()
        self._calls.close()
        with self.engine.lanes.emptied():
            self.speech.forget()
            self.projector.forget()
            self.engine.close()

    def check_may_close(self) -> None:
        """Raises GenerationError in a callback of this model, where `close` would wait for itself."""
        self._check_not_nested()
        if self._calls.is_inside:
            raise GenerationError("a callback cannot close the model while that model is generating")

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _check_not_nested(self) -> None:
        if self.engine.lanes.is_inside:
            raise GenerationError("a callback cannot use the model while that model is generating")

    @contextmanager
    def _in_lane(self, options: GenerationOptions, check_open: Callable[[], None] | None = None) -> Iterator[None]:
        """Other threads' calls run only while this one waits for the engine or the network."""
        self._check_not_nested()
        check = cancellation_check(options, check_open)
        with self._calls.enter(options.get("cancel")), self.engine.lanes.enter(check):
            if not self.engine.close.alive:
                raise GenerationError("the model is closed")
            yield

    @contextmanager
    def _exclusively(self, options: GenerationOptions) -> Iterator[None]:
        with self._in_lane(options), self.engine.lanes.alone():
            yield

    @contextmanager
    def _keeping_start(self, messages: Sequence[ChatMessage], text: str) -> Iterator[None]:
        """Keeps the prompt's part before `text`, which ends the last message, for when other prompts come between."""
        *earlier, last = messages
        fixed = last["content"].removesuffix(text)
        probes = (self._tokens([*earlier, {**last, "content": fixed + each}], thinking=False) for each in "a中")
        self.engine.recall_prefix(start := common_start(*probes))
        yield
        self.engine.recall_prefix(start)

    def _generate(
        self,
        grammar: Grammar,
        prompt: Input,
        origin: RegisteredSchema | None,
        options: GenerationOptions,
        on_change: Callable[[bytes], None] | None,
        check_open: Callable[[], None] | None,
    ) -> Result:
        grammar = narrowed(grammar, options.get("grant"), options.get("bind"))  # a fault here is not the version's
        sampler = TokenSampler(options.get("temperature", 0.0), options.get("top_p", 1.0), options.get("seed"))
        if isinstance(prompt, Audio | Transcript | Image):
            return self.read(grammar, prompt, sampler, options, origin, on_change=on_change, check_open=check_open)
        with counting_errors(origin):
            self.check_vocabulary(grammar)
            if isinstance(prompt, str) and finds_values(grammar):
                return self.fill(grammar, prompt, sampler, options, origin, on_change=on_change, check_open=check_open)
            messages = self.messages(grammar, prompt)
            _check_options(options)
            start = self._keeping_start(messages, prompt) if isinstance(prompt, str) else nullcontext()
            with self._in_lane(options, check_open), start:
                turn = self._new_turn(messages, sampler, minimum_budget(grammar), options)
                turn.reason(options.get("reasoning_tokens", 0), self.special_tokens)
                return write_document(turn, grammar, options, origin, prompt=prompt, on_change=on_change)

    def _new_turn(
        self,
        messages: Sequence[ChatMessage],
        sampler: TokenSampler,
        needed: int,
        options: GenerationOptions,
        tools: Sequence[Any] | None = None,
    ) -> Turn:
        reasoning_tokens = options.get("reasoning_tokens", 0)
        return Turn(
            self.engine,
            self.codec,
            self._tokens(messages, thinking=reasoning_tokens > 0, tools=tools),
            sampler,
            needed=needed,
            max_tokens=options.get("max_tokens"),
            reasoning_tokens=reasoning_tokens,
            cancel=options.get("cancel"),
            is_stopped=partial(self._is_stopped, options),
            ahead=self.engine.logits_ahead,
        )

    def _is_stopped(self, options: GenerationOptions, origin: RegisteredSchema | None, text: str) -> bool:
        has_adapter = options.get("adapter") or (origin and origin.adapter)
        return bool(has_adapter) and self._finders.is_stopped(options, origin, text)

    @cached_property
    def parts(self) -> "ModelParts":
        """What the field finder needs of this model."""
        from device_agent.fields import ModelParts

        return ModelParts(self.engine, self.chat, self.codec, f"{self.path.resolve()} {self._stamp}", self._base)

    @cached_property
    def _finders(self) -> "FinderCache":
        from device_agent.generation.finders import FinderCache

        return FinderCache(self.parts, saves_all_prefixes=self._saves_prefixes)

    def _tokens(
        self, messages: Sequence[ChatMessage], *, thinking: bool, tools: Sequence[Any] | None = None
    ) -> list[int]:
        # No real text averages this many characters a token, and tokenizing a huge one takes long.
        if (size := sum(len(message["content"]) for message in messages)) > 32 * self.engine.context:
            raise PromptTooLong(f"the prompt of {size} characters exceeds the context of {self.engine.context}")
        for message in messages:
            if not isinstance(message["content"], TemplateText):
                _check_unicode("the prompt", message["content"])
        return self.chat.tokens(messages, thinking=thinking, tools=tools)


def _load_speech_model(threads: int, path: Path) -> "SpeechModel":
    from device_agent.speech.recogniser import SpeechModel

    return SpeechModel(path, threads=threads)


def _load_projector(model: Model, path: Path) -> "Viewer":
    from device_agent.generation.images import load_projector

    return load_projector(model, path)


def _stamp(path: Path) -> list[tuple[int, int]]:
    return [(status.st_ino, status.st_mtime_ns) for status in map(Path.stat, filter(Path.exists, shard_paths(path)))]


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and message.get("role") in _ROLES and isinstance(message.get("content"), str)


def _check_options(options: GenerationOptions) -> None:
    known = GenerationOptions.__optional_keys__
    if unknown := options.keys() - known:
        raise TypeError(f"{min(unknown)!r} is not an option; the options are {', '.join(sorted(known))}")
    if (max_tokens := options.get("max_tokens")) is not None and max_tokens < 1:
        raise GenerationError(f"max_tokens must be at least 1, not {max_tokens}")
    if options.get("reasoning_tokens", 0) < 0:
        raise GenerationError("reasoning_tokens cannot be negative")
    if options.get("into") is not None and not hasattr(options["into"], "model_validate_json"):
        raise GenerationError(f"into must be a Pydantic model's class, not {options['into']!r:.80}")
    if not isinstance(time := options.get("reference_time"), datetime | None):
        raise GenerationError(f"reference_time must be a datetime, not {time!r:.80}")
    _check_unicode("cloud_text", options.get("cloud_text") or "")


def _check_unicode(name: str, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise GenerationError(f"{name} is not valid Unicode: it has the lone surrogate {text[error.start]!a}") from None
