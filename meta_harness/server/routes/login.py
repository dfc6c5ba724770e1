"""How a browser gets in: it shows a key once, and gets a cookie that stands for it."""

from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.types import Scope

from meta_harness.report.rendering import security_policy
from meta_harness.server.access import AnyKey
from meta_harness.server.keys import LOGIN_SECONDS
from meta_harness.server.wire import Json, Refusal

router = APIRouter(tags=["browser"])

_SCRIPT = """
const form = document.forms[0], problem = document.querySelector("[role=alert]");
async function logIn(key) {
  try {
    const reply = await fetch("/login", {method: "POST", headers: {"X-API-Key": key.trim()}});
    if (reply.ok) location.reload(); else problem.textContent = (await reply.json()).error;
  } catch (error) { problem.textContent = error.message; }
}
form.onsubmit = (event) => { event.preventDefault(); logIn(form.elements.key.value); };
(onhashchange = () => {
  const linked = new URLSearchParams(location.hash.slice(1)).get("key");
  if (linked) { history.replaceState(null, "", location.pathname + location.search); logIn(linked); }
})();
"""
_PAGE = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Log in · bth</title>
<style>
:root {{ color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }}
form {{ display: grid; gap: .6rem; max-width: 24rem; margin: 18vh auto; padding: 1rem }}
input, button {{ font: inherit; padding: .5rem }}
</style>
<form method="post"><h1>Log in</h1>
<label for="key">Your key. <code>bth serve</code> shows the first one when it first starts.</label>
<input id="key" type="password" autocomplete="current-password" required autofocus>
<button>Log in</button><p role="alert"></p></form>
<script>{_SCRIPT}</script></html>
"""


def login_page() -> HTMLResponse:
    """Stands in for any page until there is a key. A link that ends in `#key=…` fills it in."""
    policy = security_policy(_SCRIPT, connects=True)
    return HTMLResponse(_PAGE, 401, {"Content-Security-Policy": policy, "WWW-Authenticate": "Bearer"})


def cookie_name(scope: Scope) -> str:
    """Browsers share a host's cookies among its ports."""
    return f"bth-{(scope.get('server') or (None, 0))[1]}"


@router.get("/login", response_model=None)
async def show_login(caller: AnyKey, request: Request) -> Json | Response:
    """Whose key this is. A browser that has logged in goes on to the runs."""
    if "text/html" in request.headers.get("accept", ""):
        return RedirectResponse("/", 303)
    return {"principalId": caller.key.principal}


@router.post("/login")
async def log_in(caller: AnyKey, request: Request, response: Response) -> Json:
    """Trade a key for a cookie that lasts a week."""
    if not ("authorization" in request.headers or "x-api-key" in request.headers):
        raise Refusal(403, "logging in takes a key; a cookie cannot renew itself")
    ticket = caller.gateway.keys.log_in(caller.key)
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(cookie_name(request.scope), ticket, LOGIN_SECONDS, secure=is_secure, httponly=True)
    return {"success": True, "principalId": caller.key.principal}


@router.post("/logout")
async def log_out(caller: AnyKey, request: Request, response: Response) -> Json:
    """End this browser's login."""
    caller.gateway.keys.log_out(caller.key, request.cookies.get(cookie_name(request.scope), ""))
    response.delete_cookie(cookie_name(request.scope))
    return {"success": True}
