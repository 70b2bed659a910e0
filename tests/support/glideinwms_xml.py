"""Small pieces of glideinWMS's XML."""

from xml.sax.saxutils import quoteattr


def tag(element, /, *children, **values):
    attributes = "".join(f" {name}={quoteattr(str(value))}" for name, value in values.items())
    return f"<{element}{attributes}>\n{''.join(children)}</{element}>\n"


def attr(name, value, **flags):
    return tag(
        "attr", name=name, value=value, **{"type": "int" if isinstance(value, int) else "string"} | flags
    )


def attrs(*others, **values):
    return tag("attrs", *others, *(attr(name, value) for name, value in values.items()))


def entry(name, *children, submit=None, config="", **values):
    commands = [tag("submit_attr", name=key, value=value) for key, value in (submit or {}).items()]
    usual = {"gatekeeper": "ce.invalid ce.invalid:9619", "auth_method": "scitoken"}
    settings = tag("config", config, tag("submit", tag("submit_attrs", *commands)))
    return tag("entry", settings, *children, name=name, **usual | values)


def factory(*entries, head="", **values):
    return tag("glidein", head, tag("entries", *entries), **values)


def match(python="True", jobs="True", sites="True", start="True", declared=None, schedd="ALL", **values):
    rows = [tag("match_attr", name=name, type=kind) for name, kind in (declared or {}).items()]
    job = tag(
        "job", tag("match_attrs", *rows), tag("schedds", tag("schedd", fullname=schedd)), query_expr=jobs
    )
    return tag("match", tag("factory", query_expr=sites), job, match_expr=python, start_expr=start, **values)


def credentials(*rows):
    return tag(
        "security", tag("credentials", *(tag("credential", **{"type": "scitoken"} | row) for row in rows))
    )


def group(name, *children, **values):
    return tag("group", *children, name=name, **values)


def frontend(*groups, head="", **values):
    return tag("frontend", head, tag("groups", *groups), frontend_name="vo", **values)
