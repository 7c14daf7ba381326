"""The API reference page."""

from fastapi.responses import HTMLResponse

from longpole.api.routing import router

routes = router("Operations")

# FastAPI's own page would run whatever the CDN serves next, on the origin that holds the sign-in cookie.
_SWAGGER = "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5.36.0"
_PAGE = f"""<!doctype html>
<html lang="en">
<title>Longpole API</title>
<link rel="stylesheet" href="{_SWAGGER}/swagger-ui.css" crossorigin="anonymous"
  integrity="sha384-z/AtSaOHGn5MJ5auAHXUypohywlIWLBZo1jeGmhdpVIbCnFhxAH92cwdV41oyINc">
<div id="reference">This page needs the internet.
  The reference is also in <a href="openapi.json">openapi.json</a>.</div>
<script src="{_SWAGGER}/swagger-ui-bundle.js" crossorigin="anonymous"
  integrity="sha384-fUpRgC19yPykTqzdrUbdAg8NTiu16NEKf9U12J+IJWCg8/1mEI8f2+PEIz60Wyd+"></script>
<script>SwaggerUIBundle({{url: "openapi.json", dom_id: "#reference", deepLinking: true, validatorUrl: null}})</script>
</html>
"""


@routes.get("/docs", include_in_schema=False)
async def reference() -> HTMLResponse:
    return HTMLResponse(_PAGE)
