"""Random schemas and values over a small world of keys, strings and numbers, so that they often meet."""

KEYS = ["a", "b", "c", "ab", "x", "中", "", '"', "a/"]
STRINGS = [*KEYS, "abc", "aaaa", "b1", "12", "\n", "é😀", "\x1f"]
NUMBERS = [0, 1, 2, 3, 5, 10, 12, -1, -4, 0.5, 1.5, -0.25, 2.75]
PATTERNS = [
    "^a",
    "b$",
    "^[a-c]+$",
    "^(ab)*$",
    "\\d",
    "^.$",
    "^[^a]*$",
    "^a{1,2}$",
    "^(a|x|中)$",
    "^(?!a).{2}",
    "^[ab]{2}$",
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(random, depth=2):
    kind = random.randrange(7 if depth else 4)
    if kind < 4:
        return random.choice([[None, True, False], NUMBERS, STRINGS, STRINGS[:3] + NUMBERS[:3]][kind])
    if kind == 4:
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    return {
        key: random_value(random, depth - 1)
        for key in random.sample(KEYS[: random.choice([4, 9])], random.randrange(4))
    }


def random_schema(random, depth=3, inside=False):
    """`inside` is true below an object or array, where a reference to the root is no endless loop."""
    if random.random() < 0.08:
        return random.random() < 0.7

    def child():
        return random_schema(random, depth - 1, True)

    def branch():
        return random_schema(random, depth - 1, inside)

    def keys(most=3):
        return random.sample(KEYS[: random.choice([4, 9])], random.randint(1, most))

    def count():
        return random.randrange(4)

    def number():
        return random.choice(NUMBERS)

    scalars = {
        "minimum": number,
        "maximum": number,
        "exclusiveMinimum": number,
        "exclusiveMaximum": number,
        "multipleOf": lambda: random.choice([2, 3, 0.5, 0.25, 10]),
        "minLength": count,
        "maxLength": count,
        "pattern": lambda: random.choice(PATTERNS),
        "enum": lambda: [random_value(random, 1) for _ in range(random.randint(1, 5))],
        "const": lambda: random_value(random, 1),
        "type": lambda: random.sample(TYPES, random.randint(1, 3)),
    }
    objects = {"required": lambda: keys(2), "minProperties": count, "maxProperties": count}
    objects["dependentRequired"] = lambda: {key: keys(2) for key in keys(2)}
    arrays = {"minItems": count, "maxItems": count, "minContains": count, "maxContains": count}
    logic = {"$ref": lambda: "#"} if inside else {}
    if depth:
        objects |= {
            "properties": lambda: {key: child() for key in keys()},
            "patternProperties": lambda: {
                pattern: child() for pattern in random.sample(PATTERNS, random.randint(1, 2))
            },
            "additionalProperties": lambda: random.random() < 0.6 and child(),
            "unevaluatedProperties": lambda: random.random() < 0.4 and child(),
            "propertyNames": lambda: random_schema(random, 0),
            "dependentSchemas": lambda: {key: branch() for key in keys(1)},
        }
        arrays |= dict.fromkeys(("items", "contains", "unevaluatedItems"), child)
        arrays["prefixItems"] = lambda: [child() for _ in range(random.randint(1, 2))]
        logic |= {name: lambda: [branch() for _ in range(random.randint(1, 3))] for name in ("allOf", "anyOf", "oneOf")}
        logic |= dict.fromkeys(("not", "if"), branch)

    name, family = random.choice([(None, scalars), ("object", objects), ("object", objects), ("array", arrays)])
    schema = {"type": name} if name and random.random() < 0.7 else {}
    schema |= {keyword: family[keyword]() for keyword in random.sample(list(family), random.randint(0, 3))}
    if name == "object" and depth and random.random() < 0.5:
        schema["properties"] = objects["properties"]()
    if name == "array" and random.random() < 0.2:
        schema |= {"uniqueItems": True, "items": {"enum": scalars["enum"]()}}
    if logic and random.random() < (0.5 if depth else 0.1):
        keyword = random.choice(list(logic))
        schema[keyword] = logic[keyword]()
        if keyword == "if":
            schema |= {side: branch() for side in random.sample(["then", "else"], random.randint(1, 2))}
    return schema


def random_options(random):
    return {
        "extra_keys": random.choice(["declared", "spec"]),
        "key_order": random.choice(["declared", "any"]),
        "whitespace": random.choice(["bounded", "fixed"]),
    }
