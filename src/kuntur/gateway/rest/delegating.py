"""/delegations."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from kuntur.auth.identity import Right
from kuntur.core.spelling import unknown
from kuntur.gateway.rest.call import Call
from kuntur.gateway.rest.documents import Items, reply

_PEM = "application/x-pem-file"
_LONGEST_TOKEN = 16 * 1024


async def listing(call: Call) -> Response:
    wanted = call.request.query_params.get("type")
    kinds = call.pipeline.delegations.kinds(call.owner).items()
    items = Items({"id": name, "type": kind} for name, kind in kinds if wanted in (None, "", kind))
    return reply(call.request, "delegations", {"delegation": items})


async def new(call: Call) -> Response:
    query = call.request.query_params
    if query.get("action") != "new" or query.get("type", "x509") not in ("x509", "jwt"):
        raise HTTPException(501, "the action must be new, and the type x509 or jwt")
    if query.get("type") == "jwt":
        name, request = call.pipeline.delegations.store(call.client, token=_token(call)), b""
    else:
        name, request = await call.pipeline.delegations.begin(call.client)
    call.pipeline.journal.audit("delegated", client=call.owner, delegation=name)
    return Response(request, 201, {"location": f"{call.request.url.path.rstrip('/')}/{name}"}, _PEM)


async def complete(call: Call) -> Response:
    signed = await call.text(1, "a delegated proxy")
    call.pipeline.delegations.complete(call.client, call.request.path_params["name"], signed)
    return Response()


async def act(call: Call) -> Response:
    delegations, name = call.pipeline.delegations, call.request.path_params["name"]
    action = call.request.query_params.get("action", "")
    if action == "get":
        call.needs(Right.READ)
        return Response(delegations.public_part(call.owner, name), media_type=_PEM)
    if action == "delete":
        call.needs(Right.CANCEL)
        delegations.delete(call.owner, name)
        call.pipeline.journal.audit("undelegated", client=call.owner, delegation=name)
        return Response(status_code=202)
    if action != "renew":
        raise HTTPException(501, unknown("action", action[:100], ["get", "renew", "delete"]))
    call.needs(Right.CREATE, Right.MODIFY)
    if delegations.row(call.owner, name)["token"]:
        delegations.store(call.client, token=_token(call), name=name)
        return Response()
    return Response((await delegations.begin(call.client, name))[1], 201, media_type=_PEM)


def _token(call: Call) -> str:
    words = call.request.headers.get("x-token-delegation", "").split()
    if not words or [word.lower() for word in words[:-1]] not in ([], ["bearer"]):
        raise HTTPException(400, "the header X-Token-Delegation must hold the token")
    if len(words[-1]) > _LONGEST_TOKEN:
        raise HTTPException(413, f"a delegated token has at most {_LONGEST_TOKEN >> 10} KB")
    return words[-1]
