"""The API reference page."""

from fastapi import Response

from longpole.api import static
from longpole.api.routing import ANY_PLAN, router

routes = router("Operations")


# FastAPI's own page would run whatever a CDN serves, on the origin that holds the sign-in cookie.
@routes.get("/docs", include_in_schema=False, openapi_extra=ANY_PLAN)
async def reference() -> Response:
    return static.file("reference/index.html", static.SWAGGER_UI)
