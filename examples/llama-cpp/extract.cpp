// Reads a text from each line of standard input, and prints {"version": ..., "document": ..., "spans": ...} on one line
// for each. Strings are copied from the text. A span of null marks a required string that the text does not have.
// docs/guides/export.md says how to build it.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "llama-cpp.h"
#include "maskwire_sampler.h"

namespace {

constexpr uint32_t CONTEXT = 4096;
constexpr size_t BATCH = 512;

template <class T>
using owned = std::unique_ptr<T, void (*)(T *)>;

void require(bool condition, const std::string &message) {
    if (!condition) throw std::runtime_error(message);
}

// Only the template's own text may hold control tokens. In the schema and the user's text, "<|im_end|>" stays text.
std::vector<llama_token> prompt_for(const llama_model *model, const std::string &schema, const std::string &text) {
    const llama_chat_message messages[] = {{"system", "\x01"}, {"user", "\x02"}};
    const char *chat = llama_model_chat_template(model, nullptr);
    const int32_t size = llama_chat_apply_template(chat, messages, 2, true, nullptr, 0);
    require(size > 0, "llama.cpp does not know this model's chat template");
    std::string frame(static_cast<size_t>(size), '\0');
    llama_chat_apply_template(chat, messages, 2, true, &frame[0], size);

    std::vector<llama_token> tokens(CONTEXT);
    int32_t used = 0;
    const auto add = [&](const std::string &piece, bool is_frame) {
        const int32_t count = llama_tokenize(llama_model_get_vocab(model), piece.data(), static_cast<int32_t>(piece.size()),
                                             tokens.data() + used, static_cast<int32_t>(CONTEXT) - used, is_frame && !used, is_frame);
        require(count >= 0, "the prompt is longer than the context of " + std::to_string(CONTEXT) + " tokens");
        used += count;
    };
    for (size_t from = 0, mark = 0; mark != std::string::npos; from = mark + 1) {
        mark = frame.find_first_of("\x01\x02", from);
        add(frame.substr(from, mark - from), true);
        if (mark != std::string::npos) add(frame[mark] == '\x01' ? "Answer in JSON, by this schema: " + schema : text, false);
    }
    tokens.resize(static_cast<size_t>(used));
    return tokens;
}

class Decoder {
  public:
    Decoder(llama_model *model, int threads) {
        llama_context_params parameters = llama_context_default_params();
        parameters.n_ctx = CONTEXT;
        parameters.n_threads = parameters.n_threads_batch = threads;
        context_.reset(llama_init_from_model(model, parameters));
        require(context_ != nullptr, "llama.cpp cannot run the model");
        batch_.reset(llama_batch_ext_init(context_.get()));
    }

    // The token after `tokens`. Only those that differ from the last call's are decoded, and always the last one.
    llama_token next(const std::vector<llama_token> &tokens, llama_sampler *chain) {
        size_t done = 0;
        while (done < cached_.size() && done + 1 < tokens.size() && cached_[done] == tokens[done]) done++;
        llama_memory_t memory = llama_get_memory(context_.get());
        if (done < cached_.size() && !llama_memory_seq_rm(memory, 0, static_cast<llama_pos>(done), -1)) {
            llama_memory_clear(memory, false);
            done = 0;
        }
        while (done < tokens.size()) {
            llama_batch_ext_clear(batch_.get());
            for (const size_t end = std::min(done + BATCH, tokens.size()); done < end; done++) {
                const int32_t index = llama_batch_ext_add_token(batch_.get(), 0, tokens[done]);
                const llama_pos position[4] = {static_cast<llama_pos>(done)};
                llama_batch_ext_set_pos(batch_.get(), index, position);
                llama_batch_ext_set_output_logits(batch_.get(), index, done + 1 == tokens.size());
            }
            require(!llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get()), "llama.cpp failed to decode");
        }
        cached_ = tokens;
        return llama_sampler_sample(chain, context_.get(), -1);
    }

  private:
    llama_context_ptr context_;
    owned<llama_batch_ext> batch_{nullptr, llama_batch_ext_free};
    std::vector<llama_token> cached_;
};

// Each copied value's JSON Pointer, with its start and end in characters.
std::string spans_of(const mw_generation *generation) {
    std::string json = "{";
    for (size_t i = 0; const mw_span *span = mw_generation_span(generation, i); i++) {
        json += i ? ", \"" : "\"";
        for (const unsigned char byte : std::string(span->pointer, span->pointer_size)) {
            char spelling[8];
            std::snprintf(spelling, sizeof spelling, byte < ' ' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
            json += spelling;
        }
        json += span->found ? "\": [" + std::to_string(span->start) + ", " + std::to_string(span->end) + "]" : "\": null";
    }
    return json + "}";
}

// Works on `text` and the lines after it. Returns false if the device swapped its model, with `text` still to do.
bool extract(const char *directory, const char *name, uint32_t max_tokens, int threads, std::string &text) {
    mw_error error{};
    const owned<mw_store> store(mw_store_open(directory, &error), mw_store_close);
    require(store != nullptr, error.message);
    const char *path = mw_store_model(store.get());
    require(path != nullptr, "the device was enrolled without a model");
    const llama_model_ptr model(llama_model_load_from_file(path, llama_model_default_params()));
    require(model != nullptr, std::string("llama.cpp cannot load ") + path);
    const llama_vocab *vocab = llama_model_get_vocab(model.get());
    Decoder decoder(model.get(), threads);

    maskwire_state state;
    const llama_sampler_ptr chain(llama_sampler_chain_init(llama_sampler_chain_default_params()));
    llama_sampler_chain_add(chain.get(), maskwire_sampler_init(&state));
    llama_sampler_chain_add(chain.get(), llama_sampler_init_greedy());

    bool fits = false;
    for (; std::cin; std::getline(std::cin, text)) {
        owned<mw_generation> generation(mw_generation_begin(store.get(), name, max_tokens, &error), mw_generation_end);
        if (!generation && error.code == MW_ERROR_MODEL_CHANGED) return false;
        require(generation != nullptr, error.message);
        require(fits = fits || maskwire_fits(generation.get(), vocab), "the model is not the one that the masks are for");
        const bool copies = mw_generation_copy_from(generation.get(), text.data(), text.size(), nullptr, 0, &error);
        require(copies, error.message);
        state = {generation.get(), false};
        std::vector<llama_token> tokens = prompt_for(model.get(), mw_generation_schema(generation.get()), text);
        require(tokens.size() + max_tokens <= CONTEXT, "the prompt and MAX_TOKENS do not fit in the context");
        std::string document;
        for (size_t size = 1; size;) {
            tokens.push_back(decoder.next(tokens, chain.get()));
            require(!state.rejected, "the chain sampled a token that the mask forbids");
            const uint8_t *bytes = mw_generation_token(generation.get(), static_cast<uint32_t>(tokens.back()), &size);
            document.append(bytes, bytes + size);
        }
        // JSON has a raw line break only as white space.
        std::replace_if(document.begin(), document.end(), [](char c) { return c == '\n' || c == '\r'; }, ' ');
        std::cout << "{\"version\": \"" << mw_generation_version(generation.get()) << "\", \"document\": " << document
                  << ", \"spans\": " << spans_of(generation.get()) << "}\n";
        generation.reset();
        if (!mw_store_flush(store.get(), &error)) std::cerr << "warning: " << error.message << "\n";
        std::cout.flush();
    }
    return true;
}

}  // namespace

int main(int count, char **arguments) {
    const int max_tokens = count > 3 ? std::atoi(arguments[3]) : 256, threads = count > 4 ? std::atoi(arguments[4]) : 2;
    if (count < 3 || count > 5 || max_tokens < 1 || threads < 1) {
        std::cerr << "usage: extract DEVICE_DIR SCHEMA [MAX_TOKENS [THREADS]] < texts\n";
        return 2;
    }
    llama_log_set([](ggml_log_level level, const char *text, void *) { std::cerr << (level == GGML_LOG_LEVEL_ERROR ? text : ""); }, nullptr);
    llama_backend_init();
    try {
        std::string text;
        std::getline(std::cin, text);
        while (!extract(arguments[1], arguments[2], static_cast<uint32_t>(max_tokens), threads, text)) continue;
    } catch (const std::exception &fault) {
        std::cerr << "error: " << fault.what() << "\n";
        return 1;
    }
}
