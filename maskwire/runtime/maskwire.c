/* The whole runtime as one translation unit, so that the per-byte step inlines into the trie walk. */
#include "maskwire.h"

#include "layout.h"
#include "state.h"

#include "load.c"
#include "characters.c"
#include "lexemes.c"
#include "ordered.c"
#include "objects.c"
#include "arrays.c"
#include "step.c"
#include "distance.c"
#include "walk.c"
#include "mask.c"
#include "budget.c"
#include "apply.c"
#include "matcher.c"
