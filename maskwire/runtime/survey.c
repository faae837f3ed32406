/* For the compiler alone: tries every token on one state of a lexer, with the code that devices run. */

typedef struct {
    const mw_vocabulary *v;
    const lexer_node *x;
    uint32_t *staying, *leaving, *reached;
    uint32_t least_left, most_left, reach, visited, states;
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
        s->visited++, s->states += !has_bit(s->reached, next), set_bit(s->reached, next);
        if (ends_token(v, child)) {
            uint32_t left = l.pending ? fewest_after(s->x, next, &l) : s->x->states[next].fewest;
            mark_tokens(v, s->staying, child, child + 1);
            s->least_left = min32(s->least_left, left), s->most_left = max32(s->most_left, left);
            s->reach = max32(s->reach, l.characters + left);
        }
        survey_below(s, child, &l, next);
    }
}

/* The bit sets come zeroed. `exits` gets a bit for each entry of the exit trie, and `reached` one for each state. */
static survey survey_state(const mw_grammar *g, uint32_t lexer, uint32_t state, uint32_t *staying, uint32_t *leaving, uint32_t *exits, uint32_t *reached) {
    const mw_vocabulary *v = g->vocabulary;
    survey s = {v, node_at(g, lexer), staying, leaving, reached, NONE, 0, 0, 0, 0};
    level start;
    memset(&start, 0, sizeof start);
    start.phase = s.x->kind == N_RAW ? IN_RAW : IN_STRING;
    survey_below(&s, 0, &start, state);
    for (uint32_t i = 0; i < v->exit_count; i++)
        if (has_bit(leaving, TOKEN_OF(v->entries[v->exit_first + i]))) set_bit(exits, i);
    return s;
}

/* What a walk along sorted literals meets: the tokens that it takes, and the literals that go on from each, in all. */
typedef struct { uint64_t tokens, literals; } literal_survey;

/* A token is new where its literal has parted from the one before. */
static literal_survey survey_literals_from(const mw_vocabulary *v, const literals_node *n, uint32_t low, uint32_t high, uint32_t from) {
    literal_survey s = {0, 0};
    for (uint32_t i = low; i < high; i++) {
        int is_new = i == low;
        for (uint32_t at = from, node = 0; at < literal_length(n, i) && (node = find_child(v, node, literal_text(n, i)[at])) != NONE; at++) {
            is_new = is_new || literal_byte(n, i - 1, at) != literal_text(n, i)[at];
            if (ends_token(v, node)) s.tokens += (uint64_t)is_new, s.literals++;
        }
    }
    return s;
}

/* The most of each figure, from any start of a text that several literals share. */
static literal_survey survey_literals(const mw_vocabulary *v, const literals_node *n) {
    literal_survey most = {0, 0};
    int is_shared = 1;
    for (uint32_t at = 0; is_shared && at < KEPT_BYTES; at++) {
        is_shared = 0;
        for (uint32_t low = 0, high; low < n->count; low = high) {
            for (high = low + 1; high < n->count && literal_length(n, low) > at && literal_length(n, high) > at;) {
                if (memcmp(literal_text(n, low), literal_text(n, high), at)) break;
                high++;
            }
            if (high == low + 1 && at) continue;
            literal_survey s = survey_literals_from(v, n, low, high, at);
            most.tokens = s.tokens > most.tokens ? s.tokens : most.tokens, most.literals = s.literals > most.literals ? s.literals : most.literals;
            is_shared = 1;
        }
    }
    return most;
}
