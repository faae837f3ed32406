"""Rewrites msgspec's validation errors, which name types and patterns, for a person who filled in a form."""

import re

# The fields whose labels differ much from their names.
_LABELS = {
    "expires_in": "the time until it expires",
    "uses": "the number of devices",
    "labels": "each label's value",
    "soak_seconds": "the soak time",
    "patience_seconds": "the patience",
    "min_documents": "the number of documents",
    "to": "the version",
}
# The first match holds. A group is a limit from msgspec's message.
_RULES = (
    (r"Expected .*, got `null`|Expected `\w+` of length >= 1", "must not be empty"),
    (r"Expected `int[^`]*`, got .*", "must be a whole number"),
    (r"Expected `float[^`]*`, got .*", "must be a number"),
    (r"Expected `\w+` >= (.*)", "must be at least {}"),
    (r"Expected `\w+` > (.*)", "must be above {}"),
    (r"Expected `\w+` <= (.*)", "must be at most {}"),
    (r"Expected `\w+` < (.*)", "must be below {}"),
    (r"Expected `str` of length <= (.*)", "can have at most {} characters"),
    (r"Expected `\w+` of length <= (.*)", "can have at most {} entries"),
    (r"Expected `str` matching regex '\^\[\^\\+x00.*", "must be one line, with no tabs or control characters"),
    (r"Invalid (?:enum )?value .*", "is not one of the choices"),
    (r"(?:Expected|Invalid|Object|Number|Integer) .*", "is not valid"),
)


def in_plain_words(error: str) -> str:
    """Returns a message that names the field and its rule. A message of our own checks is returned as it is."""
    fault, _, place = error.rpartition(" - at ") if " - at " in error else (error, "", "")
    name = (re.findall(r"\.(\w+)", place) or ["form"])[-1]
    words = name.replace("_", " ")
    default = f"the limit for {words}" if ".gates." in place else f"the {words}"
    field = "the list of labels" if place == "`$.labels`" else _LABELS.get(name, default)
    for pattern, rule in _RULES:
        if found := re.fullmatch(pattern, fault):
            limits = (f"{float(each):,.16g}" for each in found.groups())
            return f"{field} {rule.format(*limits)}"
    return fault
