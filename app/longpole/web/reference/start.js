import { authorization } from "../shared/api.js";

const reply = await fetch("/openapi.json", { headers: authorization() });
if (reply.status === 401) location.replace("/sign-in#docs");
else {
  SwaggerUIBundle({
    spec: await reply.json(),
    dom_id: "#reference",
    deepLinking: true,
    validatorUrl: null, // so that Swagger UI calls no other address
    requestInterceptor: (request) => Object.assign(request, { headers: { ...authorization(), ...request.headers } }),
    showMutatedRequest: false, // keeps the session's token out of the curl command that it shows
  });
}
