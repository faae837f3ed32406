// A llama.cpp sampler that keeps the output inside a schema. Put it first in the chain.
#pragma once

#include <cmath>
#include <cstring>
#include <string>

#include "llama.h"
#include "maskwire_store.h"

// The application owns this and sets `generation` for each document, so a chain that holds it cannot be cloned.
// llama.cpp gives a sampler no way to fail: check `rejected` after each token, and discard the document if it is set.
struct maskwire_state {
    mw_generation *generation = nullptr;
    bool rejected = false;
};

inline llama_sampler *maskwire_sampler_init(maskwire_state *state) {
    static llama_sampler_i interface = [] {
        llama_sampler_i result{};
        result.name = [](const llama_sampler *) { return "maskwire"; };
        result.apply = [](llama_sampler *sampler, llama_token_data_array *candidates) {
            mw_generation *generation = static_cast<maskwire_state *>(sampler->ctx)->generation;
            const uint32_t *mask = mw_generation_mask(generation), size = mw_generation_vocabulary_size(generation);
            for (size_t i = 0; i < candidates->size; i++) {
                const auto token = static_cast<uint32_t>(candidates->data[i].id);
                if (token >= size || !(mask[token / 32] >> token % 32 & 1)) candidates->data[i].logit = -INFINITY;
            }
            candidates->sorted = false;
        };
        result.accept = [](llama_sampler *sampler, llama_token token) {
            auto *own = static_cast<maskwire_state *>(sampler->ctx);
            own->rejected |= !mw_generation_advance(own->generation, static_cast<uint32_t>(token));
        };
        return result;
    }();
    return llama_sampler_init(&interface, state);
}

// Whether the masks are for this model's tokens. Ask once, after loading it.
inline bool maskwire_fits(const mw_generation *generation, const llama_vocab *vocab) {
    const uint32_t count = mw_generation_vocabulary_size(generation);
    if (count != static_cast<uint32_t>(llama_vocab_n_tokens(vocab))) return false;
    std::string piece;
    for (uint32_t token = 0; token < count; token++) {
        size_t size;
        const uint8_t *bytes = mw_generation_token(generation, token, &size);
        if (!size) continue;
        piece.resize(size);
        const auto length = static_cast<int32_t>(size);
        if (llama_token_to_piece(vocab, static_cast<llama_token>(token), &piece[0], length, 0, false) != length ||
            std::memcmp(piece.data(), bytes, size))
            return false;
    }
    return true;
}
