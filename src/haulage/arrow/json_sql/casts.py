"""Casts JSON so that each string in it is cast as text is. DuckDB is stricter: it refuses "01067" as a number."""

from haulage.arrow.json_sql.uses import CAST_BY_KIND
from haulage.sql.duckdb_tree import DuckdbParser, Node, cast_type


def needs_own_cast(kind: Node) -> bool:
    """Whether DuckDB's cast from JSON to this type would misread a string."""
    name = kind.get("type_name", "").lower()
    if name in ("list", "array", "struct", "map"):
        return any(map(needs_own_cast, kind["children"]))
    return name in CAST_BY_KIND


def cast_json(parser: DuckdbParser, cast: Node, json: Node) -> Node:
    """`cast`, which may be a TRY_CAST, applied to a JSON value or its text."""
    sql, kind, name = parser.expression, cast["type_expr"], cast_type(cast)
    json = sql("CAST(a AS JSON)", a=json)
    if name in CAST_BY_KIND:
        text = cast | {"child": sql("json_extract_string(a, '$')", a=json)}
        return sql(
            "CASE WHEN json_type(a) = 'VARCHAR' THEN b ELSE c END", a=json, b=text, c=cast | {"child": json}
        )

    def member(of_kind: Node, value: Node) -> Node:
        if not needs_own_cast(of_kind):
            return value
        return cast_json(parser, cast | {"type_expr": of_kind | {"alias": ""}}, value)

    # DuckDB takes the value apart, and so checks its form. The members stay JSON until each is cast.
    members = kind["children"]
    as_json = [json["type_expr"] | {"alias": m["alias"]} if needs_own_cast(m) else m for m in members]
    if name == "map":
        as_json[0] = sql("CAST(NULL AS VARCHAR)")["type_expr"]
    parts = cast | {"type_expr": kind | {"children": as_json}, "child": json}
    item = parser.column("item")
    if name == "struct":
        fields = [
            {"name": m["alias"], "expression": member(m, sql("struct_extract(a, b)", a=parts, b=m["alias"]))}
            for m in members
        ]
        packed = sql("struct_pack(a := 1)") | {"arguments": fields}
        whole = sql("CASE WHEN a IS NOT NULL THEN b END", a=parts, b=packed)
    elif name == "map":
        value = member(members[1], item)
        whole = sql(
            "map(map_keys(a), list_transform(map_values(a), lambda item: b))", a=parts, b=value, item=item
        )
    else:
        whole = sql("list_transform(a, lambda item: b)", a=parts, b=member(members[0], item), item=item)
    return cast | {"child": whole}
