"""Versions of one small schema, for tests of publishing and sync."""


def ticket(*more_fields):
    properties = {
        "name": {"type": "string", "maxLength": 40, "description": "客户姓名"},
        "phone": {"type": "string", "pattern": "^1[3-9][0-9]{9}$"},
        "action": {"enum": ["refund", "exchange", "repair", "退款"]},
        "quantity": {"type": "integer", "minimum": 1, "maximum": 250},
    }
    properties |= {field: {"type": "boolean"} for field in more_fields}
    return {"type": "object", "properties": properties, "required": ["name", "action"]}
