"""OAuth for a remote server. The SDK discovers, registers and refreshes, and stores tokens in the user's state."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from mcp.client import oauth

from toolcrib.errors import CribError, ErrorCode
from toolcrib.runners.mcp.config import OAuthConfig, ServerConfig
from toolcrib.runners.mcp.launch import ServerLaunch
from toolcrib.settings import Settings


def create_user_auth(settings: Settings, launch: ServerLaunch) -> oauth.UserAuth | None:
    """Return the auth for the server's requests, or None if its manifest has credentials. It never opens a browser."""
    config = launch.config
    if _has_static_credentials(config):
        return None
    store = oauth.FileOAuthStore(settings.state_directory / "oauth", encryption_key=None)
    with translate_oauth_errors(launch.server_id):
        server_settings = {config.url: _build_server_settings(config.oauth)}
        app = oauth.OAuthApp("Toolcrib", store=store, server_settings=server_settings)
        # A project's server must not inherit the login of a user-space server with the same URL.
        user_id = hashlib.sha256(launch.approval_space.encode()).hexdigest()
        return app.auth(config.url, user_id=user_id, account=launch.server_id)


@contextmanager
def translate_oauth_errors(server_id: str) -> Iterator[None]:
    try:
        yield
    except oauth.OAuthError as error:
        raise translate_oauth_error(server_id, error) from None
    except ValueError as error:
        message = f"the `oauth` of {server_id}: {error}"
        raise CribError(ErrorCode.INVALID, message, "correct the server's manifest") from None


def translate_oauth_error(server_id: str, error: oauth.OAuthError) -> CribError:
    login_command = f"`toolcrib login {server_id}`"
    if isinstance(error, oauth.AuthorizationRequiredError):
        requirement = "a login with more scopes" if error.reason == "insufficient_scope" else "a login"
        hint = f"ask the user to run {login_command}; if the server takes a key instead, put that in its `headers`"
        challenge = error.challenge.params if error.challenge else None
        return CribError(ErrorCode.NEEDS_LOGIN, f"{server_id} needs {requirement}", hint, challenge=challenge)
    if isinstance(error, oauth.PreRegistrationRequiredError):
        hint = f"register an app there with the redirect URI {error.redirect_uri}, and give it as the server's `oauth`"
        return CribError(ErrorCode.NEEDS_LOGIN, f"{error.issuer} does not let Toolcrib register itself", hint)
    hint = "try again later" if isinstance(error, oauth.OAuthUnavailableError) else f"run {login_command} to try again"
    return CribError(ErrorCode.FAILED, f"the login to {server_id} failed: {error}", hint)


def _has_static_credentials(config: ServerConfig) -> bool:
    # `user:password@host` in `https://user:password@host/path`.
    authority = config.url.split("/")[2]
    return "@" in authority or any(name.lower() == "authorization" for name in config.headers)


def _build_server_settings(config: OAuthConfig) -> oauth.ServerSettings:
    client = None
    if config.client_id is not None and config.issuer is not None:
        client = oauth.RegisteredClient(
            issuer=config.issuer, client_id=config.client_id, client_secret=config.client_secret
        )
    return oauth.ServerSettings(
        client=client,
        issuer=config.issuer,
        scopes=config.scopes,
        redirect_uri=config.redirect_uri,
        # A pre-registered redirect URI is used with this issuer only.
        allow_fixed_redirect_uri=client is not None,
    )
