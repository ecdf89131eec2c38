"""A sign-in to an MCP server that a release made is renewed and used."""

import shutil
from functools import partial

import platformdirs
from mcp.server.auth.provider import RefreshToken
from mcp.shared.auth import OAuthClientInformationFull

from fabrica import Agent
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import McpTools, load_mcp_config
from tests.interop.tools.hosted_server import Issuer, mcp_app, serving
from tests.released import tour
from tests.released.samples import LATEST


def test_the_sign_in_goes_on():
    logins = shutil.copytree(LATEST.folder / "mcp/logins", platformdirs.user_data_path("fabrica") / "mcp")
    (file,) = logins.iterdir()
    login = LATEST.stored(f"mcp/logins/{file.name}")
    (client,) = LATEST.stored("mcp/issuer-clients.json")
    issuer = Issuer()
    issuer.resource = login["resource"]
    issuer.clients[login["client_id"]] = OAuthClientInformationFull(**client)
    token = RefreshToken(token=login["refresh_token"], client_id=login["client_id"], scopes=[])
    issuer.refresh[token.token] = token

    model = ScriptedModel(Reply.call("mcp__web__repeat", text="ab", times=2), "Done.")
    tools = McpTools(load_mcp_config(LATEST.restore("mcp/mcp.json", "mcp.json")))
    with (
        serving(issuer.app, tour.MCP_ISSUER_PORT) as origin,
        serving(partial(mcp_app, issuer=issuer, issuer_origin=origin), tour.MCP_PORT),
    ):
        result = Agent(model=model, tools=[tools]).run_sync("Repeat it.")
    assert (result.tool_results[0].result_text, issuer.refreshes) == ("abab", 1)
