"""The routes, and the right that each needs. No request reaches a handler without one."""

import errno
import re
import sqlite3
from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from kuntur.auth.identity import NotAllowedError, NotAuthenticatedError, Right
from kuntur.catalog.glue2 import arc_tree
from kuntur.core.errors import KunturError
from kuntur.gateway.delegations import UnknownDelegationError
from kuntur.gateway.description import RefusalError
from kuntur.gateway.pipeline import Pipeline
from kuntur.gateway.rest import delegating, files, jobs, receiving
from kuntur.gateway.rest.call import DOOR, Call
from kuntur.gateway.rest.documents import Items, reply
from kuntur.gateway.rest.uploads import Uploads

Handler = Callable[[Call], Awaitable[Response]]

_VERSIONS = ("1.0", "1.1")
_ANY, _READ, _WRITE = tuple(Right), (Right.READ,), (Right.CREATE, Right.MODIFY)
_STATUSES: dict[type[Exception], int] = {
    NotAuthenticatedError: 401,
    NotAllowedError: 403,
    UnknownDelegationError: 404,
    RefusalError: 400,
}
_OF_ERRNO = {
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG), 404),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENXIO), 403),
    **dict.fromkeys((errno.EISDIR, errno.ETXTBSY, errno.E2BIG), 409),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), 507),
}


async def _versions(call: Call) -> Response:
    return reply(call.request, "versions", {"version": Items(_VERSIONS)})


async def _info(call: Call) -> Response:
    if call.request.query_params.get("schema", "glue2") != "glue2":
        raise HTTPException(501, "the only schema is glue2")
    site = call.pipeline.works.description.site(call.pipeline.live.values())
    return reply(call.request, "InfoRoot", arc_tree(site))


_SESSION = {
    "GET": (files.download, _READ),
    "PROPFIND": (files.properties, _READ),
    "PUT": (receiving.upload, _WRITE),
    "MKCOL": (files.make_folder, _WRITE),
    "DELETE": (files.delete, (Right.MODIFY,)),
}
# A handler of several actions asks for each one's right itself.
ROUTES: dict[str, dict[str, tuple[Handler, tuple[Right, ...]]]] = {
    "/{version}/jobs": {"GET": (jobs.listing, _READ), "POST": (jobs.act, _ANY)},
    "/{version}/jobs/{job}/session": {**_SESSION},
    "/{version}/jobs/{job}/session/{path:path}": {**_SESSION},
    "/{version}/jobs/{job}/diagnose/{name}": {"GET": (files.diagnose, _READ)},
    "/{version}/delegations": {"GET": (delegating.listing, _READ), "POST": (delegating.new, _WRITE)},
    "/{version}/delegations/{name}": {"PUT": (delegating.complete, _WRITE), "POST": (delegating.act, _ANY)},
    "/{version}/info": {"GET": (_info, _ANY)},
    "": {"GET": (_versions, _ANY)},
}


def application(pipeline: Pipeline, uploads: Uploads) -> ASGIApp:
    async def answer(path: str, request: Request) -> Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if not token and not request.state.chain:
            raise HTTPException(403, "send a bearer token, or a certificate or proxy")
        try:
            client = await pipeline.works.authority.admit(token or None, request.state.chain)
        except KunturError as error:
            address = request.client.host if request.client else None
            pipeline.journal.audit.denial(DOOR, address, reason=str(error))
            raise
        if request.path_params.get("version", _VERSIONS[0]) not in _VERSIONS:
            raise HTTPException(404, f"the versions are {' and '.join(_VERSIONS)}")
        handler, rights = ROUTES[path]["GET" if request.method == "HEAD" else request.method]
        call = Call(request, client, pipeline, uploads)
        call.needs(*rights)
        return await handler(call)

    def route(path: str) -> Route:
        async def endpoint(request: Request) -> Response:
            return await answer(path, request)

        return Route(f"/arex/rest{path}", endpoint, methods=list(ROUTES[path]))

    routes = [*map(route, ROUTES)]
    if pipeline.works.config.identity.is_trial:
        trial = pipeline.works.premises.trial
        routes.append(Route("/issuer/jwks", lambda _: JSONResponse(trial.jwks)))
        routes.append(
            Route("/issuer/.well-known/openid-configuration", lambda _: JSONResponse(trial.discovery))
        )
    expected = (HTTPException, KunturError, OSError, sqlite3.Error, ClientDisconnect)
    inner = Starlette(routes=routes, exception_handlers=dict.fromkeys(expected, _complaint))

    async def with_plain_paths(scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = re.sub("//+", "/", scope["path"]).rstrip("/")
        # HTCondor takes a grid_resource that has a path for the interface's own base.
        scope["path"] = re.sub("^/arex/(?=jobs|delegations)", "/arex/rest/1.0/", scope["path"])
        await inner(scope, receive, send)

    inner.router.redirect_slashes = False
    return with_plain_paths


async def _complaint(request: Request, error: Exception) -> Response:
    headers, message = None, str(error)
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, OSError):
        status, message = _OF_ERRNO.get(error.errno or 0, 500), error.strerror or message
    else:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
    message = message.encode(errors="replace").decode()
    if "json" in request.headers.get("accept", ""):  # where HTCondor looks for it
        return JSONResponse({"error": {"code": str(status), "message": message}}, status, headers)
    return PlainTextResponse(message + "\n", status, headers)
