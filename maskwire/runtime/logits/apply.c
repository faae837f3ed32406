/* Writes minus infinity over the logits that a mask forbids. The others keep their very bits. */

static void apply_mask(const vector_code *code, const uint32_t *words, uint32_t tokens, float *logits, size_t count) {
    code->apply(words, tokens / 32, logits);
    for (size_t token = tokens / 32 * 32; token < count; token++)
        if (token >= tokens || !has_bit(words, (uint32_t)token)) forbid(logits + token);
}
