"""Whether a query or a capability is about getting, creating, updating or deleting something.

Embedding models match the subject of a request much better than its verb. To them, "close an issue"
is nearer to "delete an issue" than to "edit an issue".
"""

import re
from enum import IntFlag, auto

from search.tokenization import CHINESE, spaced


class Operation(IntFlag):
    GET = auto()
    CREATE = auto()
    UPDATE = auto()
    DELETE = auto()


def _by_word(words: dict[Operation, str]) -> dict[str, Operation]:
    return {word: operation for operation, text in words.items() for word in text.split()}


_IN_NAMES = _by_word(
    {
        Operation.GET: "get list search find retrieve fetch query read show view info check "
        "download lookup history",
        Operation.CREATE: "create add post new send upload register invite",
        Operation.UPDATE: "update edit patch put set replace modify change rename",
        Operation.DELETE: "delete remove revoke unassign clear",
    }
)
_IN_ENGLISH = _by_word(
    {
        Operation.GET: "who what which when where whose how is are did does do has have was were "
        "show list find get see look view check search fetch read download tell display count pull",
        Operation.CREATE: "create add make new open start send post write file register invite "
        "upload schedule",
        Operation.UPDATE: "update edit change set rename turn switch enable disable close reopen "
        "mark move raise lower increase reduce extend fix correct adjust modify",
        Operation.DELETE: "delete remove drop erase clear wipe revoke kick cancel discard",
    }
)
_IN_CHINESE = _by_word(
    {
        Operation.GET: "查 看 哪 谁 多少 什么 吗 列出 搜 找 有没有 是否 几",
        Operation.CREATE: "建 新增 加 发送 上传 注册 邀请",
        Operation.UPDATE: "改 换 设置 设为 更新 调整 关闭 关掉 开启 打开 启用 停用",
        Operation.DELETE: "删 移除 清 去掉 撤 踢 取消",
    }
)
# An English request has its verb or its question word near the start.
_OPENING_WORDS = 3
_WORD = re.compile("[a-z]+")
_CHINESE = re.compile(f"[{CHINESE}]")
_NONE = Operation(0)


def of_name(name: str) -> Operation:
    return _first(_WORD.findall(spaced(name)), _IN_NAMES)


def of_query(query: str) -> Operation:
    """A Chinese query may have its verb anywhere, so it can have several operations."""
    if _CHINESE.search(query):
        return Operation(sum({found for word, found in _IN_CHINESE.items() if word in query}))
    return _first(_WORD.findall(query.lower())[:_OPENING_WORDS], _IN_ENGLISH)


def with_verb(query: str) -> str:
    """An English query, after the verb that API descriptions use for its operation."""
    verb = None if _CHINESE.search(query) else of_query(query).name
    return f"{verb.lower()} {query}" if verb else query


def _first(words: list[str], known: dict[str, Operation]) -> Operation:
    return next((known[word] for word in words if word in known), _NONE)
