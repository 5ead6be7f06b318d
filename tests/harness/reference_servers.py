"""Other people's MCP servers: for each, its command and a call of every tool that it has.

Each function fills an empty folder. A call's label is its tool's name, and perhaps a remark.
"""

import os
import subprocess
from base64 import b64decode

from tests.harness.requirements import require_program

PIXEL = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PAGE = """<!doctype html><title>Shop</title><link rel="icon" href="data:,"><h1>Stock 库存</h1>
<input id="name" aria-label="Name"> <input id="file" type="file" aria-label="File">
<select id="size" aria-label="Size"><option>S<option>L</select>
<button id="ask" onclick="confirm('Sure?')">Ask</button> <p id="box" draggable="true">Box</p>
<p id="bin" ondragover="event.preventDefault()" ondrop="event.preventDefault()">Bin</p>
<script>console.log('Ready')</script>"""


def _with_only(program, **variables):
    """The command with the same environment, whoever starts it."""
    variables |= {name: os.environ[name] for name in ("PATH", "HOME")}
    return ["env", "-i", *map("=".join, variables.items()), require_program(program)]


def everything(folder, site):
    # Without `data`, this tool would download a file from the internet.
    words = {"name": "a.gz", "data": "data:text/plain,words"}
    return _with_only("mcp-server-everything"), {
        "echo": {"message": "库存"},
        "get-annotated-message": {"messageType": "error", "includeImage": True},
        "get-env": {},
        "get-resource-links": {"count": 2},
        "get-resource-reference": {"resourceType": "Text"},
        "get-resource-reference, of a blob": {"resourceType": "Blob"},
        "get-structured-content": {"location": "Chicago"},
        "get-sum": {"a": 1, "b": 2.5},
        "get-tiny-image": {},
        "gzip-file-as-resource": words | {"outputType": "resource"},
        "gzip-file-as-resource, as a link": words | {"outputType": "resourceLink"},
        "trigger-long-running-operation": {"duration": 0.01, "steps": 1},
        "trigger-elicitation-request": {},
        "trigger-url-elicitation": {"url": site, "elicitationId": "one"},
        "simulate-research-query": {"topic": "stock"},
        "toggle-subscriber-updates": {},
        "toggle-simulated-logging": {},
        "toggle-simulated-logging, again": {},
    }


def filesystem(folder, site):
    note, here = {"path": f"{folder}/note.txt"}, {"path": str(folder)}
    (folder / "pixel.png").write_bytes(PIXEL)
    (folder / "long.txt").write_text("words " * 5000)
    return [*_with_only("mcp-server-filesystem"), str(folder)], {
        "write_file": note | {"content": "one\n库存\n"},
        "edit_file": note | {"edits": [{"oldText": "one", "newText": "two"}]},
        "read_file": note,
        "read_text_file": note | {"head": 1},
        "read_text_file, of a long file": {"path": f"{folder}/long.txt"},
        "read_text_file, of a missing file": {"path": f"{folder}/none.txt"},
        "read_media_file": {"path": f"{folder}/pixel.png"},
        "read_multiple_files": {"paths": [note["path"]]},
        "get_file_info": note,
        "create_directory": {"path": f"{folder}/old"},
        "move_file": {"source": note["path"], "destination": f"{folder}/old/note.txt"},
        "list_directory": here,
        "list_directory_with_sizes": here,
        "directory_tree": here,
        "search_files": here | {"pattern": "**/*.txt"},
        "list_allowed_directories": {},
    }


def time(folder, site):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Shanghai"}
    return _with_only("mcp-server-time"), {
        "get_current_time": {"timezone": "Asia/Shanghai"},
        "convert_time": zones | {"time": "09:30"},
    }


def git(folder, site):
    person = {"NAME": "Kim", "EMAIL": "kim@example.com", "DATE": "1700000000 +0000"}
    same = {f"GIT_{who}_{key}": person[key] for who in ("AUTHOR", "COMMITTER") for key in person}
    (folder / "a.txt").write_text("one\n")
    for words in ("init -qb trunk", "add a.txt", "commit --no-gpg-sign -qm First"):
        command = [require_program("git"), *words.split()]
        subprocess.run(command, cwd=folder, env=os.environ | same, check=True)
    (folder / "a.txt").write_text("two\n")
    calls = {
        "git_status": {},
        "git_diff_unstaged": {},
        "git_add": {"files": ["a.txt"]},
        "git_diff_staged": {},
        "git_create_branch": {"branch_name": "work"},
        "git_checkout": {"branch_name": "work"},
        "git_commit": {"message": "Second"},
        "git_diff": {"target": "trunk"},
        "git_log": {},
        "git_show": {"revision": "HEAD"},
        "git_branch": {"branch_type": "local"},
        "git_reset": {},
    }
    repository = {"repo_path": str(folder)}
    return _with_only("mcp-server-git", **same), {name: repository | calls[name] for name in calls}


def playwright(folder, site):
    command = [
        *_with_only("playwright-mcp"),
        *("--headless", "--isolated", "--no-sandbox", "--timeout-settle", "1"),
        *("--executable-path", require_program("chromium"), "--allowed-origins", site),
        *("--output-dir", str(folder), "--file-paths", "absolute"),
    ]
    field = {"target": "#name", "name": "Name", "type": "textbox", "value": "Kim"}
    return command, {
        "browser_navigate, first": {"url": f"{site}/first"},
        "browser_navigate": {"url": f"{site}/second"},
        "browser_resize": {"width": 400, "height": 300},
        "browser_take_screenshot": {"scale": "css"},
        "browser_snapshot": {},
        "browser_find": {"text": "Stock"},
        "browser_wait_for": {"text": "Stock"},
        "browser_console_messages": {"level": "info"},
        "browser_network_requests": {"static": True},
        "browser_network_request": {"index": 1, "part": "response-body"},
        "browser_emulate_media": {"colorScheme": "dark"},
        "browser_fill_form": {"fields": [field]},
        "browser_type": {"target": "#name", "text": "库存"},
        "browser_press_key": {"key": "a"},
        "browser_evaluate": {"function": "() => document.querySelector('#name').value"},
        "browser_run_code_unsafe": {"code": "async (page) => page.title()"},
        "browser_select_option": {"target": "#size", "values": ["L"]},
        "browser_hover": {"target": "#box"},
        "browser_drag": {"startTarget": "#box", "endTarget": "#bin"},
        "browser_drop": {"target": "#bin", "data": {"text/plain": "words"}},
        "browser_click": {"target": "#ask"},
        "browser_handle_dialog": {"accept": True},
        "browser_click, on a file input": {"target": "#file"},
        "browser_file_upload": {},
        "browser_navigate_back": {},
        "browser_tabs": {"action": "list"},
        "browser_close": {},
    }


SERVERS = [everything, filesystem, time, git, playwright]
