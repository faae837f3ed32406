"""Lowers the marks `sensitive` and `bind`. For each grant, it builds the term of the documents that do not need it.

That term is intersected with the whole schema, so it also restricts the branches that have no mark. It compares values
and not their text, so escapes, trailing zeros and the order of keys make no difference.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from compiler_worker.automata.dfa import ANYTHING, Dfa
from compiler_worker.errors import errors_at
from compiler_worker.frontend.lowering import Lowering
from compiler_worker.frontend.scalars import one_of_values
from compiler_worker.frontend.subschemas import REFERENCES, Subschema
from compiler_worker.ir.shape_operations import key_classes
from compiler_worker.ir.shapes import Arrays, Objects, Within, dependency, exactly
from compiler_worker.ir.terms import ANY, Ref, Term, all_of, any_of, negated, of_type
from maskwire import SchemaError
from maskwire.inspection.marks import MAX_GRANTS, BranchTags, Tags, bound_list, sensitive_marks
from maskwire.jsontools import jsontext

# These test a value, or apply to values that depend on the rest of the schema, so a mark there has no clear meaning.
_NO_MARKS = ("not", "if", "contains", "propertyNames", "unevaluatedItems", "unevaluatedProperties")
_WITH_SCHEMAS = (
    *(*_NO_MARKS, "allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems", "additionalItems"),
    *("additionalProperties", "properties", "patternProperties", "dependentSchemas", "dependencies"),
)
_NAMING = _WITH_SCHEMAS[-4:]


class Guards:
    """The marks of a lowered schema. `grants` has the names, and `lists` the subschemas that are bound to each list."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering, self._tags = lowering, BranchTags(self._conjuncts, self._member)
        self._terms: dict[tuple[Subschema, str], Term] = {}
        self.lists: dict[str, list[dict[str, Any]]] = defaultdict(list)
        marked: dict[str | None, list[Subschema]] = defaultdict(list)
        for site in list(lowering.lowered):
            for grant, values in sensitive_marks(site.place.value).items():
                self._check_values(site, values or [])
                marked[grant].append(site)
            if name := bound_list(site.place.value):
                self.lists[name].append(self._bound_place(site))
                marked[None].append(site)
        self.grants = sorted(filter(None, marked))
        if len(self.grants) > MAX_GRANTS:
            raise SchemaError(f"the schema names {len(self.grants)} grants, but the limit is {MAX_GRANTS}")
        self._above = self._sites_above(marked) if marked else {}

    def without(self, grant: str) -> Term:
        """Returns the term of the values that do not need `grant`."""
        return self._safe(self._lowering.root, grant)

    def _check_values(self, site: Subschema, values: Any) -> None:
        for value in values:
            with errors_at(site.place.pointer):
                if self._lowering.algebra.surely_empty(all_of([one_of_values([value]), self._lowering.term(site)])):
                    reason = f"{jsontext.dumps(value):.80} is marked as sensitive, but it is not valid here"
                    raise site.place.fault(f"{reason}, so the mark guards nothing")

    def _bound_place(self, site: Subschema) -> dict[str, Any]:
        with errors_at(site.place.pointer):
            types = {shape.type for shape in self._lowering.algebra.shapes(self._lowering.term(site))}
        if types - {"null"} != {"string"}:
            raise site.place.fault('bind needs "type": "string"; for an array of strings, put it in "items"')
        if site.place.draft < 2019 and "$ref" in site.place.value:
            raise site.place.fault(f"in draft {site.place.draft}, bind is ignored beside $ref; put the $ref in allOf")
        document = site.place.document
        return {
            "uri": document,
            "pointer": site.place.pointer[len(document) + bool(document) :],
            "null": len(types) > 1,
        }

    def _children(self, site: Subschema) -> Iterator[tuple[str, Any, Subschema]]:
        """Yields each subschema that was lowered, with its keyword and its name or index there."""
        for name, place in self._lowering.keywords(site).items():
            if name in REFERENCES:
                yield name, None, self._lowering.target(site, name)
            elif name in _WITH_SCHEMAS:
                steps = (
                    place.value if name in _NAMING else range(len(place.value)) if type(place.value) is list else None
                )
                for step, inner in [(None, place)] if steps is None else ((each, place[each]) for each in steps):
                    child = site.at(inner)._replace(for_key=site.for_key or name == "propertyNames")
                    if child in self._lowering.lowered:
                        yield name, step, child

    def _sites_above(self, marked: Mapping[str | None, list[Subschema]]) -> dict[str | None, set[Subschema]]:
        """Returns, for each grant, the subschemas from which one of its marks can be reached."""
        parents = defaultdict(list)
        for site in list(self._lowering.lowered):
            for keyword, _, child in self._children(site):
                parents[child].append((keyword, site))
        above = {}
        for grant, sites in marked.items():
            above[grant] = found = set(sites)
            for site in (queue := list(sites)):
                for keyword, parent in parents[site]:
                    if keyword in _NO_MARKS:
                        mark = "sensitive" if grant else "bind"
                        raise parent.place[keyword].fault(f"a subschema under {keyword} cannot have the mark {mark}")
                    if parent not in found:
                        found.add(parent)
                        queue.append(parent)
        return above

    def _safe(self, site: Subschema, grant: str) -> Term:
        if site not in self._above[grant]:
            return ANY
        if (site, grant) not in self._terms:
            # A schema may be recursive, so its term is named before it is built.
            self._terms[site, grant] = ref = Ref(f"guard {id(self)}", len(self._terms))
            parts = [
                self._keyword(site, *each, grant) for each in self._children(site) if each[2] in self._above[grant]
            ]
            if grant in (marks := sensitive_marks(site.place.value)):
                parts.append(of_type("null") if (values := marks[grant]) is None else negated(one_of_values(values)))
            self._lowering.definitions[ref] = all_of(parts)
        return self._terms[site, grant]

    def _keyword(self, site: Subschema, name: str, step: Any, child: Subschema, grant: str) -> Term:
        lowering, safe = self._lowering, self._safe(child, grant)
        keywords = lowering.keywords(site)
        match name:
            case "anyOf" | "oneOf":
                return self._branch(child, [site.at(each) for each in keywords[name] if each is not child.place], grant)
            case "then" | "else":
                test = lowering.term(site.at(keywords["if"]))
                return _where(test if name == "then" else negated(test), safe)
            case "dependentSchemas" | "dependencies":
                return dependency(step, safe)
            case "properties":
                return Within(Objects(((step, safe),)))
            case "patternProperties":
                return _for_keys(lowering.key_pattern(keywords[name], step), safe, ())
            case "additionalProperties":
                declared = keywords["properties"].value if "properties" in keywords else ()
                return _for_keys(ANYTHING - lowering.patterned_keys(site), safe, declared)
            case "prefixItems" | "items" if step is not None:
                return Within(Arrays((*[ANY] * step, safe)))
            case "items" | "additionalItems":
                before = keywords.get("prefixItems" if name == "items" else "items")
                return Within(Arrays((ANY,) * len(before.value) if before else (), safe))
        assert name in ("allOf", *REFERENCES), f"a mark under {name} would be ignored"
        return safe

    def _branch(self, branch: Subschema, others: list[Subschema], grant: str) -> Term:
        marks = [sensitive_marks(part.place.value) for part, _ in self._conjuncts(branch)]
        if all(each.get(grant, ()) is not None for each in marks):
            return _where(Within(_tagged(self._tags.of(branch), required=False)), self._safe(branch, grant))
        tags = self._tags.own(branch, others)
        covered = [*([exactly(_tagged(tags, required=True))] if tags else []), self._lowering.term(branch)]
        return _where(any_of(covered), of_type("null"))

    def _conjuncts(self, site: Subschema) -> list[tuple[Subschema, Mapping[str, Any]]]:
        sites = [site]
        for each in sites:
            inner = (child for name, _, child in self._children(each) if name in ("allOf", *REFERENCES))
            sites += [child for child in inner if child not in sites]
        return [(each, {name: at.value for name, at in self._lowering.keywords(each).items()}) for each in sites]

    @staticmethod
    def _member(site: Subschema, name: str) -> Subschema:
        return site.at(site.place["properties"][name])


def _where(condition: Term, safe: Term) -> Term:
    """Returns "if `condition`, then `safe`", in the form that leaves whole every shape that it does not restrict."""
    return negated(all_of([condition, negated(safe)]))


def _tagged(tags: Tags, *, required: bool) -> Objects:
    members = tuple((name, one_of_values(tags[name])) for name in sorted(tags))
    return Objects(members, required=frozenset(tags if required else ()))


def _for_keys(keys: Dfa, safe: Term, besides: Any) -> Term:
    members = tuple((name, ANY) for name in sorted(besides))
    return Within(Objects(members, key_classes([(keys, safe), (ANYTHING - keys, ANY)])))
