"""Decides what is a secret: names, values, spans of free text and credential files.

This module does no I/O and imports nothing from the package, so any layer may use it. Each pattern runs in time linear
in its input: a repetition is bounded, or possessive behind an anchor that matches once in each run of its characters.
Patterns are compiled on first use, which keeps them out of start-up.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote


class SecretMatch(NamedTuple):
    """`text[start:end]` is the secret itself, without the name or quotes around it."""

    start: int
    end: int
    # In any text: private key, token, URL password, authorization header, assignment, statement.
    # Only from `find_secrets_in_value`: named value, login password, generated value, opaque value.
    kind: str


# Credential files

# Lower-case globs for the last components of a path. `*` is the only wildcard, and it does not match `/`.
CREDENTIAL_FILE_PATTERNS = (
    *(".env", ".env.*", "*.env", ".envrc", ".envrc.*", ".dev.vars", ".secrets", ".vault-token", ".vault_pass*"),
    *(".netrc", "_netrc", ".git-credentials", ".pgpass", ".my.cnf", ".mylogin.cnf", ".htpasswd", ".s3cfg", ".boto"),
    *(".npmrc", ".pypirc", ".gem/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".dockercfg"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", ".ssh/id_*", ".ssh/*.pem", "ssh_host_*_key", "*.ppk"),
    *("key.pem", "*-key.pem", "*_key.pem", "*.key.pem", "privkey*.pem", "private*.pem", "*.p12", "*.pfx", "*.kdbx"),
    *("server.key", "client.key", "tls.key", "ca.key", "master.key", "private*.key", "private-keys-v1.d/*.key"),
    *(".aws/credentials", ".aws/sso/cache/*.json", ".azure/msal_token_cache.json", ".docker/config.json"),
    *(".kube/config", "kubeconfig", "gh/hosts.yml", "credentials.tfrc.json", "credentials.json", ".secrets/*"),
    *("gcloud/credentials.db", "gcloud/access_tokens.db", "application_default_credentials.json"),
    *("service-account.json", "service_account.json", "serviceaccountkey.json", ".composer/auth.json"),
    *("client_secret*.json", "*-firebase-adminsdk-*.json", ".streamlit/secrets.toml", "rclone.conf"),
    *(".credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json", "opencode/auth.json", "huggingface/token"),
)
# A path that matches one of these is not a credential file, even if it matches a pattern above.
CREDENTIAL_FILE_EXCEPTIONS = (
    *("*.example", "*.sample", "*.template", "*.dist", "*example*.env", "*sample*.env", "*template*.env"),
    *("*.pub", "*public*.pem"),
)


def _translate_globs(globs: tuple[str, ...]) -> str:
    return "|".join(re.escape(glob).replace(r"\*", "[^/]*") for glob in globs)


_CREDENTIAL_PATH_REGEX = (
    rf"(?is)\A(?!(?:.*/)?(?:{_translate_globs(CREDENTIAL_FILE_EXCEPTIONS)})\Z)"
    rf"(?:.*/)?(?:{_translate_globs(CREDENTIAL_FILE_PATTERNS)})\Z"
)
# The credential files that items omit instead of refusing. Signatures cover all other files, so changing this
# expression would invalidate signed items.
DOTENV_FILE_REGEX = r"\.env|\.env\.(?!example$|sample$).*"


def is_credential_file(path: str | os.PathLike[str]) -> bool:
    """Return True if `path` has the name of a well-known credential file. The file system is not consulted."""
    return re.search(_CREDENTIAL_PATH_REGEX, os.fspath(path)) is not None


# Names

_SECRET_NAME_WORD = (
    r"\w*(?:password|passwd|passphrase|secret|credential|apikey|accesskey|secretkey|privatekey)s?"
    r"|authorization|cookies?|bearer|jwt|creds?|passcode|mnemonic|sshpass"
)
# These are abbreviations or have other meanings, so they count only as the last word.
_SECRET_LAST_WORD = r"pass|pw|pwd|pat|auth|sig|otp|totp|cvv|cvc"
# Every secret name contains one of these after `_LOWER_CASE_LETTERS_ONLY`. A new secret word needs a stem here.
_SECRET_NAME_STEMS = (
    *("pass", "secret", "cred", "key", "token", "auth", "cookie", "bearer", "jwt", "mnemonic", "webhook"),
    *(f"{word} " for word in _SECRET_LAST_WORD.split("|")),
)
# A table for `bytes.translate`, which converts ASCII letters to lower case and every other byte to a space.
_LOWER_CASE_LETTERS_ONLY = bytes(byte if bytes([byte]).isalpha() else ord(" ") for byte in range(256)).lower()
# A last word that makes the name describe a secret, or something else, rather than hold one.
_METADATA_WORD = (
    r"(?:type|kind|mode|method|provider|file|filename|path|dir|directory|name|realm|user|username|id|arn|ref|env|var"
    r"|header|prefix|field|length|count|limit|size|budget|usage|ttl|timeout|expiry|expires|expiration|lifetime|at"
    r"|enabled|required|policy|format|algorithm|scope|version|host|hostname|port|domain|region|endpoint|address|symbol"
    r"|model|bucket|project|email|command|helper|store|backend|label|hint|prompt|source|location|index|branch|sha"
    r"|commit|zone|locale|database|db|schema|table|level|org|account|tenant|namespace|tag|image)s?"
)
# A first word that makes the name a boolean option, as in `no_password` or `use_token`.
_NEGATING_WORD = r"no|is|has|use|ask|show|skip|allow|enable|disable|require|include"
# A qualifier is the word before `token` or `key`: `page_token` and `sort_key` are ordinary, and `api_key` is secret.
_ORDINARY_TOKEN_QUALIFIER = (
    r"page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|resume|progress|cancel|cancellation"
    r"|idempotency|request|start|starting|end|stop|eos|bos|pad|unk|sep|cls|mask|per|from|to|input|output|base|quote"
    r"|max|min|num"
)
_SECRET_KEY_QUALIFIER = (
    r"api|access|private|priv|license|licence|signing|encryption|master|app|application|auth|subscription|account"
    r"|admin|client|consumer|service|role|ssh|deploy|hmac|shared|functions|developer"
)
_ORDINARY_KEY_QUALIFIER = (
    r"project|space|issue|sort|primary|foreign|partition|cache|object|s3|routing|idempotency|row|hash|range|pub|gpg"
    r"|public|publishable|max|min"
)


def _split_name(name: str) -> list[str]:
    """Return the lower-case words of `name`: `AWSAccessKey` and `aws_access_key` both give aws, access and key."""
    return [word.lower() for word in re.findall(r"[Ss]3|[A-Z]++(?![a-z])|[A-Z]+(?=[A-Z])|[A-Z]?[a-z]+", name[-200:])]


def may_contain_secret_name(text: str) -> bool:
    """Return False if no name in `text` can be secret. It is much faster than a regular expression."""
    letters = text.encode("ascii", "replace").translate(_LOWER_CASE_LETTERS_ONLY).decode() + " "
    return any(stem in letters for stem in _SECRET_NAME_STEMS)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return True if a variable, argument, option or header called `name` holds a secret."""
    if not may_contain_secret_name(name):
        return False
    words = _split_name(name)
    if not words or name == "PWD" or re.fullmatch(_NEGATING_WORD, words[0]) or re.fullmatch(_METADATA_WORD, words[-1]):
        return False
    if words[-1] in ("url", "uri"):
        return "webhook" in words
    if re.fullmatch(_SECRET_LAST_WORD, words[-1]) or (name.isupper() and words[-1] == "webhook"):
        return True
    # An environment variable or a long option, as opposed to a function's argument.
    is_variable = (name.isupper() or name.startswith("--")) and words[-1] != "keys"
    for previous, word in zip(["", *words], words, strict=False):
        if re.fullmatch(_SECRET_NAME_WORD, word):
            return True
        # The qualifier may be joined to `token`, as in `nexttoken`.
        qualifier = word.removesuffix("token") or previous
        if word.endswith("token") and not re.fullmatch(_ORDINARY_TOKEN_QUALIFIER, qualifier):
            return True
        if word in ("key", "keys") and _is_secret_key_qualifier(previous, is_variable=is_variable):
            return True
    return False


def may_be_password_option(name: str) -> bool:
    """Return True for the option `-p`, or a variable named after it. It is a password for some programs only."""
    return _split_name(name)[-1:] == ["p"]


def _is_secret_key_qualifier(word: str, *, is_variable: bool) -> bool:
    """Return True if `word` followed by `key` names a secret.

    A variable such as `STRIPE_KEY` or `KEY` is a credential, but an argument such as `issue_key` or `key` is not.
    """
    if is_variable:
        return not re.fullmatch(_ORDINARY_KEY_QUALIFIER, word)
    return re.fullmatch(_SECRET_KEY_QUALIFIER, word) is not None


# Values

_SWITCH_VALUE = r"(?i)|true|false|yes|no|on|off|none|null|[01]"
# Stands for a value that is elsewhere: `${NAME}`, `$(command)`, `{name}`, `<token>`, `%s` or 1Password's `op://...`.
_REFERENCE = r"\$\{[^}]*\}+|\$[A-Z_][A-Z\d_]*|\$\(.*|\{.*\}|<.*>|%\(?\w+[%)]s?|%s|\[secret .*|op://.*"
_PATH = r"(?:~|\.\.?|[A-Za-z]:)?(?:[/\\]++[\w.@ -]++)++[/\\]?"
# Matches `Bearer ` and its equivalents, or else the empty string.
_SCHEME_PREFIX = r"(?i)(?:Bearer|Basic|Token) +(?=\S)|"
_BASE64 = r"[A-Za-z\d+/]++=*+"
_PACKAGE_VERSION = r"v?\d+(?:\.\d+){0,2}(?:-[\w.]+)?|latest|next|main|master|sha256:\w+"


def is_secret_value(name: str, value: str) -> bool:
    """Return True if `value`, held by the variable, option or header `name`, is or contains a secret."""
    return bool(extract_secrets(name, value))


def extract_secrets(name: str, value: str) -> list[str]:
    """Return the credentials in `value`: the whole value, or parts of it such as the password of a database URL.

    A part that is percent-encoded is also returned decoded.
    """
    parts = [value[match.start : match.end] for match in find_secrets_in_value(name, value)]
    # A secret such as a cookie or a JSON key file can have parts that are echoed separately.
    parts += [value[match.start : match.end] for match in _find_value_parts(name, value) if parts]
    return list(dict.fromkeys([*parts, *map(unquote, parts)]))


def find_secrets_in_value(name: str, value: str) -> list[SecretMatch]:
    """Return the spans of `value` that are credentials, in order and without overlaps."""
    stripped, start, end = value.strip(), len(value) - len(value.lstrip()), len(value.rstrip())
    if re.fullmatch(_SWITCH_VALUE, stripped):
        return []
    if is_secret_name(name) and not _is_locator(name, stripped):
        prefix = re.match(_SCHEME_PREFIX, stripped)
        return [SecretMatch(start + (prefix.end() if prefix else 0), end, "named value")]
    if matches := _merge_matches(_find_value_parts(name, value)):
        return matches
    # The option `-p` takes a password, unless its value is a port, a path or the name of a project or profile.
    is_password = may_be_password_option(name) and not re.search(r"[-_./:]|\A(?:\d+|[A-Za-z]+)\Z", stripped)
    if is_password or (not _is_metadata_name(name) and _is_opaque(stripped)):
        return [SecretMatch(start, end, "opaque value")]
    return []


def _is_metadata_name(name: str) -> bool:
    return any(re.fullmatch(_METADATA_WORD, word) for word in _split_name(name)[-1:])


def _is_locator(name: str, value: str) -> bool:
    """Return True if `value` is the path or URL of a secret. A base64 key may also start with a slash."""
    if re.fullmatch(_PATH, value):
        return bool(re.search(r"\.[a-z\d]{2,5}\Z", value)) or (value.count("/") > 1 and not _is_random(value))
    return "webhook" not in name.lower() and re.fullmatch(r"https?://[^@?/]*+[a-z/]*", value) is not None


def _is_random(text: str) -> bool:
    """Return True if `text` has a run that alternates between character classes more often than identifiers do."""
    for run in re.findall(r"[A-Za-z\d]{8,}", text):
        digit_changes = len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", run))
        case_changes = len(re.findall(r"[a-z](?=[A-Z])", run))
        if digit_changes >= 3 or (len(run) >= 16 and (digit_changes + case_changes) * 5 >= len(run)):
            return True
    return False


def _is_opaque(value: str) -> bool:
    """Return True if `value` is one word that looks generated, or like a typical password."""
    if len(value) < 8 or re.search(r"\s|://|\A[\[{]", value) or re.fullmatch(_REFERENCE, value):
        return False
    # A path, unless it is long base64 that starts with a slash.
    if value[0] in "/~." and (len(value) < 20 or not re.fullmatch(_BASE64, value) or value.islower()):
        return False
    # A file name, a host name or a digest.
    if re.search(r"\.[a-z]{2,6}(?::\d+)?\Z|sha\d+[:-]", value):
        return False
    has_password_classes = all(re.search(pattern, value) for pattern in ("[a-z]", "[A-Z]", r"\d"))
    return _is_random(value) or (has_password_classes and not re.search(r"[-_./:,]", value))


def _find_value_parts(name: str, value: str) -> Iterator[SecretMatch]:
    """Yield credentials inside a configuration value, including syntaxes that are too ambiguous for free text."""
    # The password in `scheme://user:password@host`, or the token in `scheme://token@host`.
    if url := re.match(r"[\w+:]{1,40}://(?:[^/:@\s]*+:(?!\d+/)([^\s?]+|\S+)|([\w-]{12,}+))@", value):
        yield SecretMatch(*url.span(url.lastindex or 0), "URL password")
    # Oracle's `user/password@host` and the `user:password@host` of MySQL drivers, but not `owner/package@1.2`.
    # `@rest@host` is the remainder of a stored URL whose password contains `@`.
    login = re.fullmatch(r"(?:(?:jdbc:oracle:\w++:)?\w++[/:]|@)([^\s/]+)@((?://)?[A-Za-z\d][^@\s]*+)", value)
    if login and not re.fullmatch(_PACKAGE_VERSION, login[2]):
        yield SecretMatch(*login.span(1), "login password")
    # `name=value` in a query or a connection string, and `"name": "value"` in JSON.
    for pattern in (r"(?:\A|[?&; ])([\w.-]++)=([^&;#\s]++)", r'"([\w.-]++)": *+"(?:Bearer |Basic )?([^"\\]++)'):
        for pair in re.finditer(pattern, value):
            # In a configuration value, a bare `key` is an API key.
            is_credential = (is_secret_name(pair[1]) or pair[1] == "key") and not _is_locator(pair[1], pair[2])
            if is_credential and not re.fullmatch(_SWITCH_VALUE, pair[2]) and not re.fullmatch(_REFERENCE, pair[2]):
                yield SecretMatch(*pair.span(2), "assignment")
    yield from find_secrets(value)
    # Base64 with a slash is one opaque value, not several words.
    is_path_or_base64 = value.startswith(("/", "~", ".")) or ("/" in value and re.fullmatch(_BASE64, value))
    if not is_path_or_base64 and not _is_metadata_name(name):
        has_spaces = " " in value.strip()
        # Each word of 20 or more characters that is not a digest.
        for word in re.finditer(r"(?a)(?<![\w-])(?<!sha256:)[\w-][\w+-]{19,}+=*+", value):
            # Hexadecimal digits in a sentence are a commit hash or a checksum.
            if _is_random(word[0]) and not (has_spaces and re.fullmatch(r"[\da-f]+", word[0])):
                yield SecretMatch(*word.span(), "generated value")


# Free text

_VENDOR_TOKENS = (
    r"gh[pousr]_[A-Za-z\d]{20,}+|github_pat_\w{22,}+",  # GitHub
    r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w.-]{20,}+",  # GitLab
    r"sk-(?=[\w-]{0,60}[A-Z\d][A-Za-z\d]{7})[\w-]{20,}+",  # OpenAI, Anthropic, OpenRouter, DeepSeek
    r"[sr]k_(?:live|test)_[A-Za-z\d]{16,}+|whsec_[A-Za-z\d+/]{24,}+",  # Stripe
    r"xox[abeprs]-\d[\w-]{10,}+|xapp-\d-[\w-]{10,}+",  # Slack
    r"(?:AKIA|ASIA)[A-Z\d]{16}\b",  # AWS
    r"AIza[\w-]{35}|GOCSPX-[\w-]{28}|ya29\.[\w-]{30,}+",  # Google
    r"(?:hf|npm|gsk|r8|ntn|sbp|lin_api|dop_v1|shpat|shpss|dckr_pat|glsa|nfp)_[A-Za-z\d]{27}\w*+",
    r"(?:xai|pplx|tvly|tvly-dev|nvapi|PMAK)-[A-Za-z\d]{24}[\w-]*+",
    r"pypi-Ag[\w-]{50,}+|hv[sb]\.[\w-]{24,}+|dapi[a-f\d]{32}|ATATT3[\w=-]{40,}+|sntry[su]_[\w+/=]{40,}+",
    r"SG\.[\w-]{22}\.[\w-]{43}|AGE-SECRET-KEY-1[A-Z\d]{58}|\d{8,10}:AA[\w-]{33}",  # SendGrid, age, Telegram
    r"eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{16,}+",  # signed JSON Web Token
)
_NAME = r"(?<![\w.-])(?P<name>(?P<option>--)?[\w.-]++)"
_QUOTED_VALUE = r"""(?P<quote>["'`])(?P<quoted>(?:(?!(?P=quote))[^\n]){1,500}+)(?P=quote)"""
# Each entry is a `SecretMatch.kind`, a fast prefilter, and a pattern that captures the secret as `value`.
_SELF_EVIDENT_PATTERNS = (
    (
        "private key",
        "PRIVATE KEY",
        r"(?P<value>-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\w\s:,\\]|-(?!-)){0,200}?[A-Za-z\d+/]{40}"
        r"(?:[\w\s+/=\\]*+-----END [A-Z ]{0,40}-----|[\w+/=\\\r\n]*+))",
    ),
    ("token", r"[\w+/-]{16}", rf"(?a)(?<![\w-])(?P<value>{'|'.join(_VENDOR_TOKENS)})"),
    (
        "token",
        "hooks",
        r"(?:hooks\.slack\.com/services/\w++/\w++|discord(?:app)?\.com/api/webhooks/\d++)/(?P<value>[\w-]{20,}+)",
    ),
    ("URL password", "://", r"://[^\s/:@\"'<>]{0,200}+:(?P<value>[^\s/\"<>]{1,200})@(?=[\w\[])"),
    (
        "authorization header",
        "Bearer |Basic ",
        r"\b(?:Bearer|Basic) (?P<value>(?=[\w.~+/-]{0,40}[\d=])[\w.~+/-]{16,}+=*+)",
    ),
)
# Matches the text before a value: `name=`, `"name": `, `name => ` or `--name `.
_ASSIGNMENT = rf"{_NAME}(?P<separator>[\"'`*]{{0,2}}[ \t]{{0,20}}(?:=>|:=|=|:)\*{{0,2}}[ \t]{{0,20}}|(?(option) |(?!)))"
# Matches the prose before a value: "the password for the database is " or "with password ".
_STATEMENT = (
    r"(?i)\b(?P<name>pass(?:word|phrase|code)|(?:api|access|secret|license) key|token|secret)"
    r"(?: (?:for|of|to|on|at)(?: [^\s]{1,60}){1,5}?)? "
    r"(?:(?:is |was )?(?:changed|set|reset) to|is(?: now| still)?|was):? "
    r"|\b(?:with|using|and) (?:the )?(?P<mention>password) (?!(?:is|was|for|of|to|on|at|changed|set|reset) )"
)
_VALUE = rf"{_QUOTED_VALUE}|(?P<bare>[^\s\"'`&;,]++)"
# A word that describes a password, as in "the password is expired", rather than being one.
_PREDICATE = (
    r"(?i)[\w-]*(?:ed|ing|[ai]ble|[aeo]nt|al|ive|less|ous|[^e]y|ory|ion|ic|en|wn|valid|correct|secure|safe|set)"
    r"|\d+-\w+|wrong|right|weak|strong|long|short|blank|good|fine|same|secret|private|random|unique|simple|complex|stale|lost"
    r"|gone|kept|read|here|there|below|above"
    r"|elsewhere|[a-z]+case|[a-z]*text|plain|mine|yours|ours|that|this|what|default"
)
# Matches `your-api-key`, `xxxxx`, `changeme`, one repeated character, or a generic word such as `password`.
_PLACEHOLDER = (
    r"(?is).*(?:x{5}|\bxxx\b|\*\*\*|\.\.\.|…|example|placeholder|redacted|your[-_ ]|[-_]here|change[-_]?me|dummy).*"
    r"|(.)\1*+"
    r"|(?:my|the|some|a)?[-_ ]?(?:pass(?:word|wd)?|pwd?|secret|token|(?:api[-_ ]?)?key|value|string|str)"
)


def find_secrets(text: str) -> list[SecretMatch]:
    """Return the secrets in free text, in order and without overlaps. References and placeholders are not secrets."""
    return _merge_matches([*find_self_evident_secrets(text), *_find_assignments(text), *_find_statements(text)])


def _merge_matches(candidates: Iterable[SecretMatch]) -> list[SecretMatch]:
    matches: list[SecretMatch] = []
    for match in sorted(candidates, key=lambda match: (match.start, -match.end)):
        if not matches or match.start >= matches[-1].end:
            matches.append(match)
        elif match.end > matches[-1].end:
            matches[-1] = matches[-1]._replace(end=match.end)
    return matches


def find_self_evident_secrets(text: str) -> Iterator[SecretMatch]:
    """Yield the secrets that their own format identifies, whatever name or sentence surrounds them."""
    for kind, prefilter, pattern in _SELF_EVIDENT_PATTERNS:
        for match in re.finditer(pattern, text) if re.search(prefilter, text) else ():
            if kind == "private key" or not _is_placeholder(match["value"]):
                yield SecretMatch(*match.span("value"), kind)


def _find_assignments(text: str) -> Iterator[SecretMatch]:
    if not any(separator in text for separator in ("=", ":", "--")) or not may_contain_secret_name(text):
        return
    # Skipping the names inside a scanned value keeps the scan linear.
    scanned_end = 0
    for match in re.finditer(_ASSIGNMENT, text):
        name, separator = match["name"], match["separator"]
        if match.end() < scanned_end or not is_secret_name(name):
            continue
        value, start, is_quoted = _read_value(text, match.end())
        scanned_end = start + len(value)
        is_shell_syntax = separator == "=" and (name.isupper() or name.startswith("--"))
        if " " not in value and _is_literal_secret(name, value, accept_word=is_quoted or is_shell_syntax):
            yield SecretMatch(start, scanned_end, "assignment")


def _find_statements(text: str) -> Iterator[SecretMatch]:
    lower_case = text.lower()
    if not any(keyword in lower_case for keyword in ("pass", " key ", "token ", "secret ")):
        return
    for match in re.finditer(_STATEMENT, text):
        value, start, is_quoted = _read_value(text, match.end())
        end = start + len(value)
        is_last_word = match["name"] is not None and re.match(r"\Z|[.\r\n]", text[end : end + 1]) is not None
        if not is_quoted and re.fullmatch(_PREDICATE, value) and (value.isalpha() or "-" in value):
            continue
        if _is_literal_secret(match["name"] or match["mention"], value, accept_word=is_quoted or is_last_word):
            yield SecretMatch(start, end, "statement")


def _read_value(text: str, start: int) -> tuple[str, int, bool]:
    """Return the value at `start` without quotes or closing punctuation, its offset, and whether it is quoted."""
    if not (match := re.compile(_VALUE).match(text, start)):
        return "", start, False
    return (match["quoted"], start + 1, True) if match["quoted"] else (match["bare"].rstrip(".:)]}"), start, False)


def _is_literal_secret(name: str, value: str, *, accept_word: bool) -> bool:
    """Return False for prose, code, a reference or a placeholder.

    A dictionary word could be a variable or the rest of a sentence, so it is a password only with `accept_word`.
    """
    if len(value) < 4 or _is_placeholder(value) or _is_locator(name, value) or re.fullmatch(_SWITCH_VALUE, value):
        return False
    # Code, a URL, or the name of a variable such as `DB_PASSWORD`.
    if re.search(r"[(\[{<]|://", value) or re.fullmatch(r"[A-Z]++(?:_[A-Z\d]++)++", value):
        return False
    if re.search(r"(?i)pass|pw", name):
        return accept_word or re.search(r"\d|\w[!@#$%^+]", value) is not None
    return _is_opaque(value) or (len(value) >= 8 and re.search(r"\d{3}", value) is not None)


def _is_placeholder(value: str) -> bool:
    return any(re.fullmatch(pattern, value) for pattern in (_REFERENCE, _PLACEHOLDER))
