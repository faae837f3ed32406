// Loads the Maskwire runtime in a browser, a worker or Node.js. It has no dependencies.

const PAGE = 65536;
const NONE = 0xffffffff;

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
    const text = this.view(Uint8Array, fault);
    throw new MaskwireError(`cannot load the ${what}: ${new TextDecoder().decode(text.subarray(0, text.indexOf(0)))}`);
  }
}

class Vocabulary {
  #module;
  #at;
  #buffer;

  constructor(module, pack) {
    const c = module.c, ends = [];
    this.#module = module;
    this.#at = module.open("vocabulary pack", c.mw_sizeof_vocabulary(), pack, c.mw_vocabulary_open);
    for (let token; (token = c.mw_end_token(this.#at, ends.length) >>> 0) !== NONE; ) ends.push(token);
    this.size = c.mw_vocabulary_size(this.#at);
    this.maskWords = Math.ceil(this.size / 32);
    this.endTokens = Object.freeze(ends);
    this.#buffer = module.take(4 * this.size);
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
    const shared = { module, c, grammar, block, buffer: this.#buffer, vocabulary: this, owner: null };
    return Object.freeze({ matcher: (maxTokens) => Matcher.start(shared, maxTokens) });
  }
}

// A grammar's matchers take turns in its one block. The others keep their few bytes of state in JavaScript, so no
// matcher has to be freed.
class Matcher {
  #shared;
  #state;

  constructor(shared, state) {
    this.#shared = shared;
    this.#state = state;
  }

  static start(shared, maxTokens) {
    if (maxTokens != null && !isIndex(maxTokens, Infinity)) throw new RangeError("maxTokens must be a whole number");
    const matcher = new Matcher(shared, new Uint8Array());
    const { c, grammar, block } = matcher.#enter();
    if (c.mw_start(grammar, block, maxTokens == null ? NONE : Math.min(maxTokens, NONE - 2))) return matcher;
    const needed = matcher.distance;
    throw Object.assign(new MaskwireError(`maxTokens=${maxTokens} is too small: this schema needs ${needed}`), { needed });
  }

  #enter() {
    const shared = this.#shared;
    if (shared.owner !== this) {
      if (shared.owner) shared.owner.#state = shared.owner.#saved();
      shared.module.view(Uint8Array, shared.block).set(this.#state);
      shared.owner = this;
    }
    return shared;
  }

  #saved() {
    const { module, c, block } = this.#enter();
    return module.view(Uint8Array, block, c.mw_state_size(block)).slice();
  }

  copy() {
    return new Matcher(this.#shared, this.#saved());
  }

  fillMask(words = new Uint32Array(this.#shared.vocabulary.maskWords)) {
    const { module, c, grammar, block, buffer, vocabulary: { maskWords } } = this.#enter();
    if (!(words instanceof Uint32Array || words instanceof Int32Array)) throw new TypeError("a mask is a Uint32Array");
    if (words.length < maskWords) throw new RangeError(`the mask has ${words.length} words, and needs ${maskWords}`);
    c.mw_fill_mask(grammar, block, buffer);
    words.set(module.view(Uint32Array, buffer, maskWords));
    return words.fill(0, maskWords);
  }

  apply(logits) {
    const { module, c, grammar, block, buffer, vocabulary: { size } } = this.#enter();
    if (!(logits instanceof Float32Array)) throw new TypeError("logits are a Float32Array");
    if (logits.length < size) throw new RangeError(`there are ${logits.length} logits for ${size} tokens`);
    const inside = module.view(Float32Array, buffer, size);
    inside.set(logits.subarray(0, size));
    c.mw_apply(grammar, block, buffer, size);
    logits.set(inside);
    return logits.fill(-Infinity, size);
  }

  advance(token) {
    const { c, grammar, block, vocabulary } = this.#enter();
    const id = typeof token === "bigint" ? Number(token) : token;
    if (!isIndex(id, vocabulary.size) || !c.mw_advance(grammar, block, id)) {
      throw new MaskwireError(`the mask does not allow token ${token}`);
    }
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
    const { c, grammar, block } = this.#enter();
    const token = c.mw_forced_token(grammar, block) >>> 0;
    return token === NONE ? null : token;
  }
}
