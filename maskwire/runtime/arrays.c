/* Arrays: a small automaton whose edges are values, and a counter. In a `once` array each edge serves a single time,
 * which is uniqueItems over a finite set; its edges are sorted by cost. */

static inline uint32_t edges_begin(const array_node *a, const item *it) { return a->states[it->position].first_edge; }
static inline uint32_t edges_end(const array_node *a, const item *it) { return a->states[it->position + 1].first_edge; }
static inline int edge_is_open(const array_node *a, const item *it, uint32_t edge) { return !a->once || !has_bit(it->extra, edge); }

static inline int array_can_close(const array_node *a, const item *it, uint32_t count) {
    return a->states[it->position].accepts && count >= a->min;
}

static inline int array_can_continue(const array_node *a, const item *it, uint32_t count) {
    if (count >= a->max) return 0;
    for (uint32_t edge = edges_begin(a, it); edge < edges_end(a, it); edge++)
        if (edge_is_open(a, it, edge)) return 1;
    return 0;
}

/* The cost from the end of an item, as if `taken` (or NONE) had been followed too. `count` includes it. */
static uint64_t array_rest(const mw_grammar *g, const array_node *a, const item *it, uint32_t count, uint32_t taken) {
    uint64_t cost = 1 + (uint64_t)a->states[taken == NONE ? it->position : array_edges(a)[taken].next].cost;
    if (!a->once) {
        uint32_t counted = max32(count, a->prefix);
        uint64_t fill = a->min > counted ? (uint64_t)(a->min - counted) * a->fill : 0;
        return fill < FAR ? cost + fill : FAR;
    }
    for (uint32_t edge = edges_begin(a, it); edge < edges_end(a, it) && count < a->min; edge++)
        if (edge != taken && edge_is_open(a, it, edge)) cost += cost_of(g, array_edges(a)[edge].value) + separator(g), count++;
    return cost;
}

/* From just before an item to the closing bracket. */
static way array_next_item(const mw_grammar *g, const array_node *a, const item *it, uint32_t count) {
    way best = {FAR, 0};
    for (uint32_t edge = edges_begin(a, it); edge < edges_end(a, it); edge++) {
        if (!edge_is_open(a, it, edge)) continue;
        way value = value_way(g, array_edges(a)[edge].value, it);
        offer(&best, value.cost + array_rest(g, a, it, count + 1, edge), value.byte);
        if (a->once) break;
    }
    return best;
}
