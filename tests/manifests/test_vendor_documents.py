"""Descriptions as vendors publish them, and manifests after other tools have rewritten them."""

import json

import pytest
import yaml

from manifests.importing.flow import ImportRequest, prepare, run_on_new_loop
from manifests.source import ManifestFile
from registry.importers.openapi import files
from runtime import yamltext
from runtime.errors import ConfigError
from tests.harness import TESTER, Reply

HEAD = "openapi: 3.0.3\npaths:\n  /a:\n    get:\n      operationId: getA\n"
ROOT = HEAD + "  /b: {$ref: 'paths/b.yaml'}\ncomponents: {schemas: {Id: {type: integer}}}\n"
SPLIT = {
    "api/openapi.yaml": ROOT,
    "api/paths/b.yaml": """
get:
  parameters:
    - {name: id, in: query, schema: {$ref: '../openapi.yaml#/components/schemas/Id'}}
    - $ref: '../shared parts.json#/tree'
""",
    "api/shared parts.json": json.dumps(
        {
            "tree": {"name": "tree", "in": "query", "schema": {"$ref": "#/Tree"}},
            "Tree": {"type": "array", "items": {"$ref": "#/Tree"}},
        }
    ),
}


def imported(source="api.yaml", document=None):
    document = document.encode() if isinstance(document, str) else document
    request = ImportRequest("api", "http", str(source), document, "http://127.0.0.1:9")
    return prepare(request, actor=TESTER, installed=False, run=run_on_new_loop)


def written(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(contents))


def arguments(proposal):
    return proposal.items[-1].after["input_schema"]["properties"]


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (HEAD + "      summary: Old\n      summary: New\n", "line 7: 'summary' is repeated"),
        (HEAD + "      x-when: !!timestamp 2020-01-01\n", "line 6: The tag"),
        (HEAD + "      x-big: 1e999\n", "line 6: This number"),
        (HEAD + "      example: {{name}}\n", "line 6: This key"),
        (HEAD + "      description: |\n        \t\n        Text\n", "line 7: Tabs"),
        (HEAD.replace("  ", "\t"), "line 3: Tabs"),
        (HEAD + "      summary: a\x80b\n", "line 6: Tabs and characters"),
        (HEAD + '      summary: "\\ud83d\\ude00"\n', "line 6"),
        (HEAD + "---\nother: 1\n", "first document"),
        (HEAD.encode() + b"      summary: caf\xe9\n", "line 6: Characters that are not UTF-8"),
        (HEAD + "      parameters: [{$ref: '#/gone'}]\n", "left out"),
        (HEAD + "      parameters: [{name: a, in: url}]\n", "left out"),
        (HEAD + "      parameters: [{name: a, in: query, style: simple}]\n", "style simple"),
        (HEAD.replace("get:", "post:") + "      requestBody: {$ref: '#/gone'}\n", "Any JSON body"),
        (
            '{"openapi": "3.1.0",\n// Paths\n"paths": {"/a": {"get": {"operationId": "getA",}}},'
            '"x": [NaN, "a//b\t\\ud83d"]}',
            "line 2: Comments",
        ),
    ],
)
def test_a_faulty_description_imports_with_a_warning(document, warning):
    proposal = imported(document=document)
    assert [item.name for item in proposal.items] == ["api.get_a"]
    assert warning in proposal.warnings[0]


def test_yaml_1_1_and_swaggers_forms_keep_their_meaning():
    parameters = """
      parameters:
        - &day {name: day, in: Query, required: yes, type: string, enum: [2020-01-01, no, 1e3]}
        - {<<: *day, name: 5, required: no, schema: {$ref: '#/definitions/Id'}}
components: {schemas: {Id: {type: integer}}}
"""
    schema = imported(document=HEAD + parameters).items[0].after["input_schema"]
    assert schema["required"] == ["day"]
    assert schema["properties"] == {
        "day": {"type": "string", "enum": ["2020-01-01", "no", "1e3"]},
        "5": {"type": "integer"},
    }


def test_a_split_description_is_read_from_its_folder(tmp_path):
    proposal = imported(written(tmp_path, SPLIT))
    assert arguments(proposal) == {"id": {"type": "integer"}, "tree": {"$ref": "#/$defs/Tree"}}
    assert not proposal.warnings


def test_a_split_description_is_fetched_from_its_origin_once(upstream):
    upstream.reply(lambda request: Reply(body=SPLIT[request.path[1:].replace("%20", " ")]))
    assert list(arguments(imported(f"{upstream.url}/api/openapi.yaml"))) == ["id", "tree"]
    assert len(upstream.requests) == 3


@pytest.mark.parametrize(
    "reference",
    ["../b.yaml", "%2e%2e/b.yaml", "link.yaml", "{folder}/b.yaml", ".b.yaml", "{url}/b.yaml"],
)
def test_a_file_reads_nothing_outside_its_folder(tmp_path, upstream, reference):
    root = ROOT.replace("paths/b.yaml", reference.format(folder=tmp_path, url=upstream.url))
    source = written(tmp_path, {"api/a.yaml": root, "b.yaml": "get: {}", "api/.b.yaml": "get: {}"})
    (tmp_path / "api/link.yaml").symlink_to(tmp_path / "b.yaml")
    proposal = imported(source)
    assert (list(proposal.skipped), upstream.requests) == (["/b"], [])
    assert "is not read" in proposal.warnings[0]


@pytest.mark.parametrize("reference", ["file://{folder}/b.yaml", "http://localhost:{port}/b.yaml"])
def test_a_url_reads_no_file_and_no_other_origin(tmp_path, upstream, reference):
    written(tmp_path, {"b.yaml": "get: {}"})
    reference = reference.format(folder=tmp_path, port=upstream.port)
    upstream.reply(Reply(body=ROOT.replace("paths/b.yaml", reference)))
    assert list(imported(f"{upstream.url}/a.yaml").skipped) == ["/b"]
    assert len(upstream.requests) == 1


def test_an_upload_reads_no_other_file(tmp_path):
    proposal = imported(written(tmp_path, SPLIT), ROOT)
    assert (list(proposal.skipped), "upload" in proposal.warnings[0]) == (["/b"], True)


def test_an_endless_chain_of_files_stops_at_the_limit(upstream, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 5)
    upstream.reply(Reply(body=ROOT), Reply(body="$ref: deeper/b.yaml"))
    assert "The limits are" in imported(f"{upstream.url}/a.yaml").warnings[0]
    assert len(upstream.requests) == 5


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("m.yaml", "```yaml\nagents: []\n```\n", 1, "Markdown code fence"),
        ("m.yaml", "Here it is:\n\n```\nagents: []\n```\n", 3, "Markdown code fence"),
        ("m.json", '```json\n{"agents": []}\n```\n', 1, "Markdown code fence"),
        ("m.json", '{"agents": []}\n```\n', 2, "Markdown code fence"),
        ("m.json", '{\n  # None yet\n  "agents": []}', 2, "no comments"),
        ("m", '{\n  "agents": [] // None yet\n}', 2, "no comments"),
        ("m", '/* Mine */\n{"agents": []}', 1, "no comments"),
        ("m.yaml", "agents: []\nagents: []", 2, "repeated"),
    ],
)
def test_a_manifest_is_refused_with_the_cause_and_its_line(tmp_path, name, text, line, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        ManifestFile(written(tmp_path, {name: text})).load()
    assert caught.value.each()[0].line == line


def test_a_fence_round_a_description_is_named():
    with pytest.raises(ConfigError, match="line 1: This is a Markdown code fence"):
        imported(document=f"```yaml\n{HEAD}```\n")


@pytest.mark.parametrize("options", [{}, {"default_flow_style": True}, {"canonical": True}])
def test_a_manifest_is_the_same_after_pyyaml(options):
    texts = ["5e706857", "123456e7", "0e123456", "01289456", "12345678", "0o17", "1.5e3", "no", "y"]
    entries = [
        {
            "description": text,
            "env": {"A": text},
            "command": ["run", text],
            "imported": {"digests": {"endpoint": text.zfill(8)}},
            "input_schema": {"enum": [text], "default": text, "type": "string"},
            "fixed": {"small": 1e-7, "large": 1e21, "none": None, "yes": True},
        }
        for text in texts
    ]
    rewritten = yaml.dump(yaml.safe_load(yamltext.dumps(entries)), **options)
    assert yamltext.loads(rewritten) == entries


def test_what_another_version_of_yaml_would_misread_is_quoted():
    assert yamltext.dumps(["01289456", "+1e3", "y"]).count(b'"') == 6
    digests = yamltext.loads("imported: {digests: {a: 1289456}}")["imported"]["digests"]
    assert (digests, yamltext.loads("maximum: 1e3")) == ({"a": "01289456"}, {"maximum": 1000})
