"""Every error leaves as RFC 9457 problem details."""

from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from longpole.core.problems import Problem
from longpole.schemas import parsing

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def response(problem: Problem) -> Response:
    body = {
        "type": "about:blank",
        "title": HTTPStatus(problem.status).phrase,
        "status": problem.status,
        "code": problem.code,
        "detail": problem.detail,
        **problem.extra,
    }
    if problem.advice:
        body |= {"detail": f"{problem.detail} {problem.advice}", "cause": problem.detail}
    return Response(msgspec.json.encode(body), problem.status, _HEADERS.get(problem.status), MEDIA_TYPE)


def internal() -> Problem:
    return Problem("internal", "Longpole failed. Its log has more, under the X-Request-Id of this reply.")


def install(app: FastAPI) -> None:
    @app.exception_handler(Problem)
    async def refused(_: Request, problem: Problem) -> Response:
        return response(problem)

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return response(internal())  # Starlette raises the error again, and `Middleware` logs it

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return response(parsing.refusal({**each, "loc": each["loc"][1:]} for each in error.errors()))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        if error.status_code == 405:
            reply = response(Problem("method_not_allowed", f"This path takes no {request.method}. See /docs."))
        else:
            reply = response(Problem("not_found", "There is no such path. /docs lists them."))
        reply.headers.update(error.headers or {})
        return reply
