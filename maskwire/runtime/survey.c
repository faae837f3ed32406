/* For the compiler alone: tries every token on one state of a lexer, with the code that devices run. */

typedef struct {
    const mw_vocabulary *v;
    const lexer_node *x;
    uint32_t *staying, *leaving;
    uint32_t least_left, most_left, reach, visited;
} survey;

static void mark_tokens(const mw_vocabulary *v, uint32_t *words, uint32_t low, uint32_t high) {
    for (uint32_t at = first_entry(v, low); at < first_entry(v, high); at++) set_bit(words, TOKEN_OF(v->entries[at]));
}

static void survey_below(survey *s, uint32_t node, const level *from, uint32_t state) {
    const mw_vocabulary *v = s->v;
    for (uint32_t child = first_child(v, node), end = first_child(v, node + 1); child < end; child++) {
        level l = *from;
        int32_t code = read_byte(&l, v->labels[child]);
        if (code == CLOSING_QUOTE && s->x->states[state].accepts)
            for (uint32_t low = child, high = child + 1; low < high; low = first_child(v, low), high = first_child(v, high))
                mark_tokens(v, s->leaving, low, high);
        uint32_t next = code == INVALID || code == CLOSING_QUOTE ? NONE : lexer_step(s->x, state, &l, code);
        if (next == NONE) continue;
        s->visited++;
        if (ends_token(v, child)) {
            uint32_t left = l.pending ? fewest_after(s->x, next, &l) : s->x->states[next].fewest;
            mark_tokens(v, s->staying, child, child + 1);
            s->least_left = min32(s->least_left, left), s->most_left = max32(s->most_left, left);
            s->reach = max32(s->reach, l.characters + left);
        }
        survey_below(s, child, &l, next);
    }
}

/* `staying`, `leaving` and `exits` come zeroed; `exits` gets a bit for each entry of the exit trie. */
static survey survey_state(const mw_grammar *g, uint32_t lexer, uint32_t state, uint32_t *staying, uint32_t *leaving, uint32_t *exits) {
    const mw_vocabulary *v = g->vocabulary;
    survey s = {v, node_at(g, lexer), staying, leaving, NONE, 0, 0, 0};
    level start;
    memset(&start, 0, sizeof start);
    start.phase = s.x->kind == N_RAW ? IN_RAW : IN_STRING;
    survey_below(&s, 0, &start, state);
    for (uint32_t i = 0; i < v->exit_count; i++)
        if (has_bit(leaving, TOKEN_OF(v->entries[v->exit_first + i]))) set_bit(exits, i);
    return s;
}
