"""Importing the file in which an MCP client lists its servers."""

import json
import sys
from pathlib import Path

import pytest

from manifests.importing.client_servers import connector_names
from registry.actions import set_secret
from registry.importers.mcp_clients.config_file import ConfigFile
from registry.importers.mcp_clients.servers import convert
from registry.models import Connector
from runtime import yamltext
from runtime.errors import ConfigError
from tests.harness import TESTER
from tests.harness.mcp import ScriptedServer

RANDOM = "q7Zk2Lm9Xw4Rb8Tc1Vn6"
SERVER = """
import json, os, sys
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        is_known = sys.argv[2] == "swordfish" and os.environ["SHOP_KEY"] == "opensesame"
        result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "tools": [{"name": "check", "description": sys.argv[2]}],
            "content": [{"type": "text", "text": f"known: {is_known}"}],
        }
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def config(servers, folder=Path("/srv/app"), **keys):
    content = json.dumps({"servers": servers} | keys).encode()
    return ConfigFile(folder / ".vscode/mcp.json", content, lambda prompt: f"typed {prompt}")


def converted(written, **keys):
    server = convert(config({"s": written}, **keys), "s", "s")
    Connector.parse({"name": "s", "type": "mcp"} | server.settings)
    return server


def running(*args, **keys):
    return {"command": "npx", "args": args, **keys}


@pytest.mark.parametrize(
    ("written", "key"),
    [
        (running(env={"GITHUB_PAT": "hunter2"}), "hunter2"),
        (running(env={"DB_PASSWORD": 123456}), "123456"),
        (running(env={"ANYTHING": RANDOM}), RANDOM),
        (running(env={"DB": "postgres://app:hunter2@db/a"}), "postgres://app:hunter2@db/a"),
        (running(env={"TOKEN": "${UNSET_HERE:-hunter2}"}), "hunter2"),
        (running(env={"A": "${env:FROM_SHELL}"}), "hunter2"),
        (running(env={"A": "x ${FROM_SHELL}"}), "hunter2"),
        (running("--api-key", "hunter2"), "hunter2"),
        (running("--password=hunter 2"), "hunter 2"),
        (running("-e", "SLACK_TOKEN=hunter2"), "hunter2"),
        (running("--header", "Authorization: Bearer hunter2"), "Bearer hunter2"),
        (running("--config", '{"apiKey":"hunter2"}'), "hunter2"),
        (running("-c", "/bin/serve --token hunter2 --fast"), "hunter2"),
        (running("postgresql://app:hunter2@db/shop"), "hunter2"),
        (running("-k", f"ab/{RANDOM}=="), f"ab/{RANDOM}=="),
        (running(f"https://a.test/{RANDOM}/sse"), RANDOM),
        (running("${input:pin}"), "typed Your PIN"),
        ({"command": "npx serve --key hunter2"}, "hunter2"),
        ({"url": "https://a.test/mcp?v=2&exaApiKey=hunter2"}, "hunter2"),
        ({"url": f"https://a.test/s/{RANDOM}==/mcp"}, f"{RANDOM}=="),
        (
            {"url": "https://a.test/0b9e4c1a-77aa-4bbb-8ccc-0123456789ab"},
            "0b9e4c1a-77aa-4bbb-8ccc-0123456789ab",
        ),
        ({"url": "https://kim:hunter2@a.test/mcp"}, "kim:hunter2"),
        ({"url": "${UNSET_HERE:-https://a.test}/${FROM_SHELL}/mcp"}, "hunter2"),
        (
            {"url": "https://a.test", "headers": {"Authorization": "Bearer ${FROM_SHELL}"}},
            "hunter2",
        ),
        ({"url": "https://a.test", "headers": {"Authorization": "Token hunter2"}}, "Token hunter2"),
        ({"url": "https://a.test", "headers": {"X-Team": RANDOM}}, RANDOM),
    ],
)
def test_a_key_becomes_a_secret(monkeypatch, written, key):
    monkeypatch.setenv("FROM_SHELL", "hunter2")
    server = converted(written, inputs=[{"id": "pin", "description": "Your PIN"}])
    assert list(server.values.values()) == [key]
    assert key not in repr(server)


def test_ordinary_settings_stay_readable(tmp_path):
    args = ["-y", "@modelcontextprotocol/server-filesystem@2025.8.21", "--no-auth", "stdio"]
    args += ["-e", "GITHUB_TOKEN", "ghcr.io/a/b", str(tmp_path), "--header", "X-Team:${TEAM}"]
    env = {"TEAM": "eu-west-1", "MAX_TOKENS": "4096", "KEY_FILE": str(tmp_path / "key.pem")}
    server = converted(running(*args, env=env | {"GONE": None}, autoApprove=["a"]))
    assert server.settings == {"command": ["npx", *args], "env": env}
    assert server.ignored == ["autoApprove"]


def test_the_workspace_and_an_env_file_are_used(tmp_path):
    (tmp_path / ".env").write_text("# Mine\nexport API_KEY='a b'\nMODE=fast # or slow\n")
    written = running("${workspaceFolder}${/}a", envFile=".env", cwd="sub")
    server = converted(written, folder=tmp_path)
    assert server.values == {"s_api_key": "a b"}
    assert server.settings == {
        "command": ["npx", f"{tmp_path}/a"],
        "cwd": f"{tmp_path}/sub",
        "env": {"MODE": "fast"},
        "secret_env": {"API_KEY": {"secret": "s_api_key"}},
    }


def test_servers_get_legal_and_distinct_names():
    file = config(dict.fromkeys(["My Server", "my-server", "高德", "21st"]))
    names = ["my_server", "my_server_2", "server_3", "server_21st"]
    assert list(connector_names(file, [], None).values()) == names
    assert connector_names(file, ["高德"], "maps") == {"高德": "maps"}
    with pytest.raises(ConfigError, match="Did you mean 'my-server'"):
        connector_names(file, ["my-servr"], None)


def test_a_file_is_imported_through_to_working_calls(world, tmp_path):
    remote = ScriptedServer(world.upstream)
    (tmp_path / "server.py").write_text(SERVER)
    headers = {"Authorization": "Bearer letmein", "X-App-Key": "abracadabra"}
    servers = {
        "broken": {"command": "no-such-program", "args": ["--token", "swordfish"]},
        "local": {
            "command": sys.executable,
            "args": ["server.py", "--token", "swordfish"],
            "env": {"SHOP_KEY": "opensesame"},
        },
        "remote": {"url": f"{remote.url}/{RANDOM}", "headers": headers},
        "later": {"url": remote.url, "headers": {"X-Key": "${input:key}"}},
        "off": {"url": remote.url, "disabled": True},
    }
    path = tmp_path / ".mcp.json"
    path.write_text(f'// Mine\n{{"mcpServers": {json.dumps(servers)},}}')
    result = world.gateway.reach("import", "mcp", path, "--connector", world.name, "--no-approval")
    keys = {
        "local_token": "swordfish",
        "local_shop_key": "opensesame",
        "remote_key": RANDOM,
        "remote_token": "letmein",
        "remote_x_app_key": "abracadabra",
    }
    assert not [key for key in keys.values() if key in result.stdout + result.stderr]
    assert "the tools of 2 of 5 servers" in result.stderr
    connectors = [one["name"] for one in yamltext.loads(result.stdout)["connectors"]]
    assert connectors == [f"{world.name}_{name}" for name in ("local", "remote", "later")]

    world.gateway.reach("apply", "-", input=result.stdout)
    for name, key in keys.items():
        assert f"reach secret set {world.name}_{name}`" in result.stderr
        connector = Connector.objects.get(name=f"{world.name}_{name.partition('_')[0]}")
        set_secret(f"{world.name}_{name}", key, [connector], actor=TESTER)
    world.rule("_servers", allow=[f"{world.name}_*"])
    assert "known: True" in str(world.call(f"{world.name}_local.check")["data"])
    assert world.call(f"{world.name}_remote.ping")["code"] == 0
    [call] = remote.calls
    assert (call.path, {name: call.headers[name] for name in headers}) == (
        f"/mcp/{RANDOM}",
        headers,
    )
