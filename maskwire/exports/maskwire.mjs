// Loads the Maskwire runtime in a browser, a worker or Node.js. It has no dependencies.

const PAGE = 65536;
const NONE = 0xffffffff;
const SAMPLING_BYTES = 32, SAMPLE_BYTES = 40; // of mw_sampling and mw_sample

export class MaskwireError extends Error {
  name = "MaskwireError";
}

/** Each source is bytes, a Response, a URL or a path. The defaults are the files beside this one. */
export async function load({
  runtime = new URL("maskwire.wasm", import.meta.url),
  vocabulary = new URL("vocabulary.mwv", import.meta.url),
} = {}) {
  const [code, pack] = await Promise.all([bytesOf(runtime), bytesOf(vocabulary)]);
  const { instance } = await WebAssembly.instantiate(code);
  return new Vocabulary(new Module(instance.exports), pack);
}

async function bytesOf(source) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  const isFile = source instanceof URL ? source.protocol === "file:" : typeof source === "string" && !/^\w\w+:/.test(source);
  if (isFile && globalThis.process?.versions?.node) {
    const fs = await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:fs/promises");
    return fs.readFile(source);
  }
  const response = source instanceof Response ? source : await fetch(source);
  if (!response.ok) throw new MaskwireError(`cannot load ${response.url}: HTTP status ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

function decode(bytes) {
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
}

function isIndex(value, limit) {
  return Number.isInteger(value) && value >= 0 && value < limit;
}

// Memory is only ever taken, and all of it goes when the vocabulary is collected. No view outlives a call, because
// growing the memory detaches its buffer.
class Module {
  constructor(exports) {
    this.c = exports;
    this.free = exports.mw_host_memory();
  }

  take(size) {
    const at = Math.ceil(this.free / 16) * 16;
    const lack = at + size - this.c.memory.buffer.byteLength;
    if (lack > 0) this.c.memory.grow(Math.ceil(lack / PAGE));
    this.free = at + size;
    return at;
  }

  view(Type, at, length) {
    return new Type(this.c.memory.buffer, at >>> 0, length);
  }

  /** Copies a file in, and returns the structure that `open` fills from it. */
  open(what, structureSize, bytes, open) {
    const before = this.free, structure = this.take(structureSize), data = this.take(bytes.length);
    this.view(Uint8Array, data, bytes.length).set(bytes);
    const fault = open(structure, data, bytes.length);
    if (!fault) return structure;
    this.free = before;
    throw this.error(`cannot load the ${what}`, fault);
  }

  error(context, fault) {
    const text = this.view(Uint8Array, fault);
    return new MaskwireError(`${context}: ${decode(text.subarray(0, text.indexOf(0)))}`);
  }
}

// Memory that each text uses again. It moves, and loses its contents, when it must grow.
class Region {
  at = 0;
  #size = 0;

  constructor(module) {
    this.module = module;
  }

  reserve(size) {
    if (size > this.#size) [this.at, this.#size] = [this.module.take(2 * size), 2 * size];
    return this.at;
  }

  put(bytes, size = bytes.length) {
    this.reserve(size);
    this.module.view(Uint8Array, this.at, bytes.length).set(bytes);
    return this.at;
  }
}

// The index of the text that a grammar's current matcher copies from, and the block of its copy mask.
class CopyMemory {
  #indexed = null;

  constructor(module, grammar) {
    [this.input, this.index, this.block] = [0, 1, 2].map(() => new Region(module));
    Object.assign(this, { module, grammar, source: module.take(module.c.mw_sizeof_source()) });
  }

  /** Restores `state`, or without one starts the copy mask. */
  load({ text, exempt }, state) {
    const { module, grammar, source } = this, c = module.c;
    const check = (fault) => {
      if (fault) throw module.error("cannot copy from the text", fault);
    };
    if (this.#indexed !== text) {
      const at = this.input.put(text), capacity = c.mw_source_size(at, text.length);
      this.#indexed = null;
      check(c.mw_source_open(source, at, text.length, this.index.reserve(capacity), capacity));
      this.#indexed = text;
    }
    const block = this.block.put(state ?? [], c.mw_copy_size(grammar, source, exempt.length));
    if (!state) check(c.mw_copy_start(block, grammar, source, this.input.put(exempt), exempt.length));
  }

  saved() {
    return this.module.view(Uint8Array, this.block.at, this.module.c.mw_copy_state_size(this.block.at)).slice();
  }

  /** The values that the last token finished. Offsets count UTF-16 units, as JavaScript's strings do. */
  *spans() {
    const module = this.module, unitsBefore = (byte) => decode(this.#indexed.subarray(0, byte)).length;
    for (let index = 0, at; (at = module.c.mw_copy_span(this.block.at, index)); index++) {
      const [found, , , start, end, size] = module.view(Uint32Array, at, 6);
      yield [decode(module.view(Uint8Array, at + 24, size)), found ? Object.freeze([start, end].map(unitsBefore)) : null];
    }
  }
}

function copySettings({ copyFrom, exempt = [] }) {
  if (copyFrom == null) return null;
  if (typeof copyFrom !== "string" || /\p{Cs}/u.test(copyFrom)) throw new TypeError("copyFrom must be a well-formed string");
  if (!Array.isArray(exempt) || !exempt.every((pointer) => /^(\/[^\0]*)?$/.test(pointer))) {
    throw new TypeError('exempt must be an array of JSON Pointers, such as ["/summary"]');
  }
  const encoder = new TextEncoder();
  return { text: encoder.encode(copyFrom), exempt: encoder.encode(exempt.map((pointer) => `${pointer}\0`).join("")) };
}

class Vocabulary {
  #module;
  #at;
  #buffer;
  #sampling;

  constructor(module, pack) {
    const c = module.c, ends = [];
    this.#module = module;
    this.#at = module.open("vocabulary pack", c.mw_sizeof_vocabulary(), pack, c.mw_vocabulary_open);
    for (let token; (token = c.mw_end_token(this.#at, ends.length) >>> 0) !== NONE; ) ends.push(token);
    this.size = c.mw_vocabulary_size(this.#at);
    this.maskWords = Math.ceil(this.size / 32);
    this.endTokens = Object.freeze(ends);
    this.#buffer = module.take(4 * this.size);
    this.#sampling = module.take(SAMPLING_BYTES + SAMPLE_BYTES + 4 * this.maskWords);
    Object.freeze(this);
  }

  tokenBytes(token) {
    if (!isIndex(token, this.size)) throw new RangeError(`token ${token} is outside the vocabulary of ${this.size}`);
    const [start, end] = [token, token + 1].map((each) => this.#module.c.mw_token_bytes(this.#at, each));
    return this.#module.view(Uint8Array, start, end - start).slice();
  }

  async grammar(artifact) {
    const module = this.#module, c = module.c, bytes = await bytesOf(artifact);
    const open = (grammar, data, size) => c.mw_grammar_open(grammar, this.#at, data, size);
    const grammar = module.open("artifact", c.mw_sizeof_grammar(), bytes, open);
    const block = module.take(c.mw_matcher_size(grammar));
    const copying = new CopyMemory(module, grammar);
    const shared = { module, c, grammar, block, copying, buffer: this.#buffer, sampling: this.#sampling, vocabulary: this, owner: null };
    return Object.freeze({ matcher: (maxTokens, options = {}) => Matcher.start(shared, maxTokens, copySettings(options)) });
  }
}

// A grammar's matchers take turns in its one block. The others keep their few bytes of state in JavaScript, so no
// matcher has to be freed.
class Matcher {
  #shared;
  #state;
  #copy; // the text and the exempt pointers, or null
  #spans;

  constructor(shared, state, copy, spans) {
    this.#shared = shared;
    this.#state = state;
    this.#copy = copy;
    this.#spans = spans;
  }

  static start(shared, maxTokens, copy) {
    if (maxTokens != null && !isIndex(maxTokens, Infinity)) throw new RangeError("maxTokens must be a whole number");
    const matcher = new Matcher(shared, { schema: [] }, copy, []);
    const { c, grammar, block } = matcher.#enter();
    if (c.mw_start(grammar, block, maxTokens == null ? NONE : Math.min(maxTokens, NONE - 2))) return matcher;
    const needed = matcher.distance;
    throw Object.assign(new MaskwireError(`maxTokens=${maxTokens} is too small: this schema needs ${needed}`), { needed });
  }

  #enter() {
    const shared = this.#shared;
    if (shared.owner !== this) {
      if (shared.owner) shared.owner.#state = shared.owner.#saved();
      shared.owner = null;
      shared.module.view(Uint8Array, shared.block).set(this.#state.schema);
      if (this.#copy) shared.copying.load(this.#copy, this.#state.copy);
      shared.owner = this;
    }
    return shared;
  }

  #saved() {
    const { module, c, block, copying } = this.#enter();
    return { schema: module.view(Uint8Array, block, c.mw_state_size(block)).slice(), copy: this.#copy && copying.saved() };
  }

  /** Calls mw_NAME, or with a copy mask mw_copy_NAME. */
  #call(name, ...more) {
    const { c, grammar, block, copying } = this.#enter();
    return this.#copy ? c[`mw_copy_${name}`](copying.block.at, block, ...more) : c[`mw_${name}`](grammar, block, ...more);
  }

  copy() {
    return new Matcher(this.#shared, this.#saved(), this.#copy, [...this.#spans]);
  }

  #checkedMask(words = new Uint32Array(this.#shared.vocabulary.maskWords)) {
    const { maskWords } = this.#shared.vocabulary;
    if (!(words instanceof Uint32Array || words instanceof Int32Array)) throw new TypeError("a mask is a Uint32Array");
    if (words.length < maskWords) throw new RangeError(`the mask has ${words.length} words, and needs ${maskWords}`);
    return words;
  }

  fillMask(given) {
    const words = this.#checkedMask(given), { module, buffer, vocabulary: { maskWords } } = this.#enter();
    this.#call("fill_mask", buffer);
    words.set(module.view(Uint32Array, buffer, maskWords));
    return words.fill(0, maskWords);
  }

  apply(logits) {
    const { module, buffer, vocabulary: { size } } = this.#enter();
    if (!(logits instanceof Float32Array)) throw new TypeError("logits are a Float32Array");
    if (logits.length < size) throw new RangeError(`there are ${logits.length} logits for ${size} tokens`);
    const inside = module.view(Float32Array, buffer, size);
    inside.set(logits.subarray(0, size));
    this.#call("apply", buffer, size);
    logits.set(inside);
    return logits.fill(-Infinity, size);
  }

  /** Picks an allowed token, and changes neither the logits nor the matcher. Null if no allowed logit is finite. */
  sample(logits, { temperature = 0, topP = 1, draw = Math.random() } = {}) {
    const { module, c, buffer, sampling, vocabulary: { size, maskWords } } = this.#enter();
    if (!(logits instanceof Float32Array)) throw new TypeError("logits are a Float32Array");
    if (logits.length < size) throw new RangeError(`there are ${logits.length} logits for ${size} tokens`);
    if (!(temperature >= 0 && temperature < Infinity && topP >= 0 && topP <= 1 && draw >= 0 && draw < 1)) {
      throw new RangeError("temperature must be finite and not negative, topP from 0 to 1, and draw from 0 to below 1");
    }
    const result = sampling + SAMPLING_BYTES, mask = result + SAMPLE_BYTES;
    module.view(Float32Array, buffer, size).set(logits.subarray(0, size));
    module.view(Float64Array, sampling, 3).set([temperature, topP, draw]);
    module.view(Uint32Array, sampling + 24, 1)[0] = 1;
    this.#call("fill_mask", mask);
    c.mw_sample_masked(mask, maskWords, buffer, size, sampling, result);
    const [token, , overruled] = module.view(Uint32Array, result, 3), [margin] = module.view(Float32Array, result + 4, 1);
    const [logTotal, logprob, legalLogprob] = module.view(Float64Array, result + 16, 3);
    return token === NONE ? null : { token, margin, overruled: overruled !== 0, logTotal, logprob, legalLogprob };
  }

  advanceAndFill(token, words) {
    const next = this.#checkedMask(words);
    this.advance(token);
    return this.fillMask(next);
  }

  advance(token) {
    const { copying, vocabulary } = this.#enter();
    const id = typeof token === "bigint" ? Number(token) : token;
    if (!isIndex(id, vocabulary.size) || !this.#call("advance", id)) {
      throw new MaskwireError(`the mask does not allow token ${token}`);
    }
    if (this.#copy) this.#spans.push(...copying.spans());
  }

  get spans() {
    return Object.fromEntries(this.#spans);
  }

  get isComplete() {
    const { c, grammar, block } = this.#enter();
    return c.mw_is_complete(grammar, block) !== 0;
  }

  get narrowed() {
    const { c, block } = this.#enter();
    return c.mw_narrowed(block) !== 0;
  }

  get distance() {
    const { c, grammar, block } = this.#enter();
    return c.mw_distance(grammar, block) >>> 0;
  }

  get forcedToken() {
    const token = this.#call("forced_token") >>> 0;
    return token === NONE ? null : token;
  }
}
