"""Sign-in links, and the run tokens that `longpole work` gives its commands."""

from fastapi import Request, Response

from longpole.api import access
from longpole.api.routing import ANY_PLAN, Caller, PlanId, ThisReplica, hang_up, needs, router
from longpole.schemas.access import RunHeartbeat, RunToken, SignInLink
from longpole.service import temporary_tokens

routes = router("Access")
WORKER = needs("worker")
RUN_TOKENS = "/plans/{id}/run-tokens"


@routes.post("/sign-in-links", status_code=201, openapi_extra=needs("viewer") | ANY_PLAN)
async def create_sign_in_link(replica: ThisReplica, caller: Caller) -> SignInLink:
    """An address that signs one browser in as the caller, within 10 minutes."""
    return SignInLink(path=access.link(await temporary_tokens.create_link(replica, caller)))


@routes.post(RUN_TOKENS, status_code=201, openapi_extra=WORKER)
async def create_run_token(replica: ThisReplica, caller: Caller, plan: PlanId) -> RunToken:
    """It reads this plan and adds tasks, which need approval. It expires a minute after its last heartbeat."""
    return await temporary_tokens.create_run(replica, caller, plan)


@routes.post(RUN_TOKENS + "/{name}/heartbeat", status_code=204, response_class=Response, openapi_extra=WORKER)
async def keep_run_token(
    replica: ThisReplica, caller: Caller, request: Request, plan: PlanId, name: str, body: RunHeartbeat
) -> None:
    """Renews the token, even an expired one, and then waits. Hanging up during the wait expires it at once."""
    await temporary_tokens.keep_run(replica, caller, plan, name, body.wait_seconds, hang_up(request))


@routes.delete(RUN_TOKENS + "/{name}", status_code=204, response_class=Response, openapi_extra=WORKER)
async def end_run_token(replica: ThisReplica, caller: Caller, plan: PlanId, name: str) -> None:
    """Only the token that made it can renew or end it."""
    await temporary_tokens.end_run(replica, caller, plan, name)
