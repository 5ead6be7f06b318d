"""Recognising the field names whose value is a secret or personal data."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from runtime.spelling import fold

_PEOPLE = (
    "user|customer|client|contact|person|people|member|employee|staff|patient|doctor|student|"
    "teacher|guest|passenger|traveller|traveler|driver|buyer|seller|payer|payee|owner|holder|"
    "author|applicant|candidate|attendee|participant|recipient|receiver|sender|consignee|"
    "beneficiary|manager|parent|child|spouse|billing|shipping|用户|客户|顾客|员工|患者|学生|会员|人"
)
_THINGS = (
    "product|item|goods|sku|model|brand|category|file|folder|project|repo|repository|tool|city|"
    "country|warehouse|store|company|team|tag|label|event|plan|table|column|service|商品|产品"
)
_SUFFIX = r"(?:number|num|no|line|hash|value|plain|text|confirm|confirmation|list|号码|号)?s?\d*$"
# These are matched against the end of the folded name: `address` and `home_address`, but neither
# `address_id` nor `max_tokens`.
_CREDENTIAL = re.compile(
    rf"""(?:
      pass(?:word|wd|phrase|code)|secret|credential|authorization|cookie|mnemonic|seedphrase
    | token(?!s)|(?:access|refresh|auth|api)tokens|connectionstring
    | (?:^|^x.*|api|app|access|auth|secret|private|signing|encryption|license|master|ssh|session
       |subscription)key
    | (?:verification|security|auth|sms|recovery|backup)code
    | 密码|密碼|口令|密钥|秘钥|私钥|令牌|凭证|验证码
    ){_SUFFIX}""",
    re.VERBOSE,
)
# The endings of names, and the short words, for each kind of personal number.
_NUMBERS = {
    "phone": ("phone|mobile|电话|電話|手机", "tel|fax"),
    "card": ("(?:credit|debit|bank)card|card(?:number|num|no)|银行卡|信用卡|卡号", "cvv|cvc"),
    "national_id": (
        "passport|(?:national|resident|citizen|tax)id|idcard|identitycard|socialsecurity"
        "|driver?s?licen[cs]e|身份证|证件|护照",
        "ssn",
    ),
}
# Every folded name of a kind holds one of these near its end. Only such names are tested in a
# long text.
STEMS = {
    "credential": (
        "pass secret credential auth cookie mnemonic phrase token connectionstring key code pin "
        "pwd otp jwt sig 密 口令 钥 令牌 凭证 验证码"
    ),
    "phone": "phone mobile tel fax 电话 電話 手机",
    "card": "card cvv cvc 卡",
    "national_id": "passport nalid entid zenid taxid card security licen ssn 证 护照",
}
_PERSONAL = re.compile(
    rf"""(?:
      (?:first|last|middle|given|family|full|real|legal|maiden|nick|display|sur|{_PEOPLE})s?name
    | recipient|consignee|cardholder|payee
    | address|addresses|street|postcode|postalcode|zipcode|email
    | id(?:number|no)|bankaccount|account(?:number|num|no)|birthday|birthdate|dateofbirth
    | {"|".join(endings for endings, _ in _NUMBERS.values())}
    | 姓名|名字|用户名|昵称|户名|联系人|收件人
    | 收货人|寄件人|收款人|持卡人|地址|住址|联系方式|邮箱|电子邮件
    | 银行账号|出生日期|生日
    ){_SUFFIX}""",
    re.VERBOSE,
)
# Too short to look for inside other words: `pin` is in `spin`, and `tel` in `hotel`.
_WORD = r"(?i)(?:^|[\W_])(?:{})(?:[\W_]?(?:code|number|no))?\d*$"
_CREDENTIAL_WORD = re.compile(_WORD.format("pin|pwd|pass|otp|totp|jwt|auth|sig"))
_PERSONAL_WORD = re.compile(
    _WORD.format("|".join(["iban|dob|addr", *(words for _, words in _NUMBERS.values())]))
)
_OF_KIND = {"credential": (_CREDENTIAL, _CREDENTIAL_WORD)} | {
    kind: (re.compile(f"(?:{endings}){_SUFFIX}"), re.compile(_WORD.format(words)))
    for kind, (endings, words) in _NUMBERS.items()
}
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_PERSON = re.compile(rf"(?:{_PEOPLE})s?(?:info|details|list)?$")
_THING = re.compile(rf"(?:{_THINGS})s?(?:info|details|list)?$")
_OF_A_PERSON = frozenset({"email", "phone", "mobile", "address", "age", "gender", "birthday"})
_OF_A_THING = frozenset(
    {"sku", "price", "unit_price", "quantity", "qty", "stock", "brand", "category", "version"}
)
_LONGEST = 64


def is_sensitive(name: str) -> bool:
    return _is_sensitive(name[-_LONGEST:])


def is_credential_name(name: str) -> bool:
    """Whether a field, header or parameter of this name holds a password, a key or a token."""
    return is_of_kind(name, "credential")


def is_of_kind(name: str, kind: str) -> bool:
    """Whether a field of this name holds that kind of value, which is a key of `STEMS`."""
    return _matches(name[-_LONGEST:], *_OF_KIND[kind])


def names_a_thing(holder: Mapping[str, Any], holder_name: str) -> bool:
    """Whether the field `name` in `holder` is clearly not the name of a person."""
    owner = fold(holder_name[-_LONGEST:])
    if _PERSON.search(owner) or not holder.keys().isdisjoint(_OF_A_PERSON):
        return False
    return bool(_THING.search(owner)) or not holder.keys().isdisjoint(_OF_A_THING)


@lru_cache(maxsize=4096)
def _is_sensitive(name: str) -> bool:
    return is_credential_name(name) or _matches(name, _PERSONAL, _PERSONAL_WORD)


@lru_cache(maxsize=4096)
def _matches(name: str, ending: re.Pattern[str], word: re.Pattern[str]) -> bool:
    return bool(ending.search(fold(name)) or word.search(_CAMEL_CASE_BOUNDARY.sub("_", name)))
