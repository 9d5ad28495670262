"""The secret classifier, in both directions. Every credential here is made up."""

import json
from pathlib import Path

import pytest

from toolcrib.items.layout import is_ignored_name
from toolcrib.secrets.classifier import (
    extract_secrets,
    find_secrets,
    is_credential_file,
    is_secret_name,
    is_secret_value,
)

RANDOM = "q7Zk2Lm9Xw4Rt8Vb1Nc6Hd3Jf5Gs0Ya" * 4
UUID = "3f2b8c1e-9a4d-4e7b-8c55-0d6f1a2b3c4d"
PRIVATE_KEY = "-----BEGIN {0}-----\n{1}\n{1}==\n-----END {0}-----".format("OPENSSH PRIVATE KEY", RANDOM[:64])


@pytest.mark.parametrize(
    "name",
    """password token secret passwd passphrase pwd auth credentials apiKey api_key APIKey X-API-Key x-goog-api-key
    Authorization Proxy-Authorization Cookie PRIVATE-TOKEN access_token refreshToken client_secret private_key
    --token --api-key --key --db-pass KEY STRIPE_KEY OPENAI_API_KEY API_KEY_2 PGPASSWORD MYSQL_PWD DB_PW GITHUB_PAT
    AWS_SECRET_ACCESS_KEY SECRET_KEY_BASE DB_PASSWORD_PROD GITHUB_TOKEN_WORK SLACK_WEBHOOK_URL new_password
    Ocp-Apim-Subscription-Key spring.datasource.password _authToken SSHPASS GITHUBTOKEN S3_SECRET_KEY
    PUBLIC_API_SECRET MAX_API_KEY OAUTH2_TOKEN""".split(),  # noqa: SIM905
)
def test_secret_name_is_detected(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    """key keys author authority max_tokens maxTokens page_token nextPageToken continuation_token progressToken
    token_count token_type tokenizer token_address eos_token sort_key issue_key public_key Idempotency-Key keyword
    JIRA_PROJECT_KEY S3_KEY AUTH_TYPE PASSWORD_FILE TOKEN_URL SECRET_NAME secret_id AWS_ACCESS_KEY_ID PWD PATH
    --no-auth USE_AUTH has_password passenger bypass compass secretary monkey session_id SSH_AUTH_SOCK
    TOKENIZERS_PARALLELISM --sort-key 42""".split(),  # noqa: SIM905
)
def test_ordinary_name_is_not_secret(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("MYSQL_PASSWORD", "root", ["root"]),
        ("DB_PASSWORD", "482913\n", ["482913"]),
        ("PASSPHRASE", "correct horse battery", ["correct horse battery"]),
        ("Authorization", "Bearer abc", ["abc"]),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM[:19]}/{RANDOM[5:24]}", [f"/{RANDOM[:19]}/{RANDOM[5:24]}"]),
        ("Cookie", "theme=dark; auth=abc123", ["theme=dark; auth=abc123", "abc123"]),
        ("TOOLCRIB_VALUE_DB_P", "hunter2", ["hunter2"]),
        ("ACCOUNT", '{"key": "hunter2"}', ["hunter2"]),
        ("UNKNOWN", "Summer2026", ["Summer2026"]),
        ("UNKNOWN", "a8f3k29dj3k2", ["a8f3k29dj3k2"]),
        ("UNKNOWN", UUID, [UUID]),
        ("UNKNOWN", f"{RANDOM[:25]}/{RANDOM[:14]}=", [f"{RANDOM[:25]}/{RANDOM[:14]}="]),
        ("UNKNOWN", PRIVATE_KEY, [PRIVATE_KEY, RANDOM[:64], f"{RANDOM[:64]}=="]),
        ("GITHUB_USER", "ghp" + "_" + RANDOM[:36], ["ghp" + "_" + RANDOM[:36]]),
        ("CONNECT", "scott/tiger99@host", ["tiger99"]),
        ("CONNECT", "jdbc:oracle:thin:scott/tiger@//10.0.0.5:1521/orcl", ["tiger"]),
        ("DSN", "app:root@tcp(db:3306)/shop", ["root"]),
        ("DATABASE_URL", "postgresql://app:p@ss1word@host/db", ["p@ss1word"]),
        ("DATABASE_URL", "postgresql://app:p%40ss@host/db", ["p%40ss", "p@ss"]),
        ("DATABASE_URL", "mysql://app:a/b#c@host/db", ["a/b#c"]),
        ("DATABASE_URL", "postgresql://app:root@host/db?application_name=me@laptop", ["root"]),
        ("REDIS_URL", "redis://:password@cache:6379", ["password"]),
        ("CONNECTION", "Server=db;User Id=app;Password=root;", ["root"]),
        ("CONNECTION", "host=db user=app password=root", ["root"]),
        ("SENTRY_DSN", f"https://{RANDOM[:32]}@sentry.example/7", [RANDOM[:32]]),
        ("ENDPOINT", "https://api.example/v1?apiKey=abc&page=2", ["abc"]),
        ("SERVER_URL", f"https://mcp.example/s/{RANDOM[:24]}/sse", [RANDOM[:24]]),
        ("HEADERS", '{"Authorization": "Bearer abc", "Accept": "text/plain"}', ["abc"]),
    ],
)
def test_secret_is_extracted_from_a_value(name, value, expected):
    assert extract_secrets(name, value) == expected
    assert is_secret_value(name, value)


@pytest.mark.parametrize(
    "value",
    [
        *("", "test", "5432", "true", "production", "1700000000000", "3.14.2", "2026-01-08T13:51:15Z", "10.0.0.5"),
        *("Europe/London", "America/Argentina/Buenos_Aires", "en_US.UTF-8", "us-east-1", "x86_64-unknown-linux-gnu"),
        *("/usr/local/bin:/usr/bin", f"/tmp/{RANDOM[:24]}.d/out", "~/notes", "./build", r"C:\Users\Me2\data"),
        *("gpt-4o-mini", "claude-sonnet-4-5-20250929", "meta-llama/Llama-3.1-8B-Instruct", "text-embedding-3-small"),
        *("db1a2b3c.example.com", "me@example.com", "git@github.com:team/kit.git", "actions/checkout@v4"),
        *("https://example.com:8443/users/@me", "postgresql://app@host/db", "redis://cache:6379/0", "@scope/kit@1.2.0"),
        *("MyApplicationName", "orders_2026", "A-154321", "Hello, world 42", "${OTHER}", "--max-old-space-size=4096"),
        f"Fixed in commit {'0a1b2c3d' * 5}.",
        "image@sha256:" + "0a1b2c3d" * 8,
    ],
)
def test_ordinary_value_has_no_secret(value):
    assert extract_secrets("SETTING", value) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("USE_TOKEN", "yes"),
        ("AUTH", "none"),
        ("-p", "shop"),
        ("-p", "8080"),
        ("-p", "8080:80"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/me/key.json"),
        ("DB_PASSWORD", "/run/secrets/db"),
        ("TOKEN_URL", "https://login.example/oauth2/token"),
        ("TENANT_ID", UUID),
        ("GIT_COMMIT", "0a1b2c3d" * 5),
        ("DB_NAME", "Shop2026"),
    ],
)
def test_name_or_value_shows_that_it_is_not_secret(name, value):
    assert not is_secret_value(name, value)


@pytest.mark.parametrize(
    ("prefix", "length"),
    [
        *(("ghp_", 36), ("github_pat_", 82), ("glpat-", 20), ("sk-", 48), ("sk-ant-api03-", 95), ("sk-proj-", 100)),
        *(("sk_live_", 24), ("whsec_", 32), ("xoxb-1-", 40), ("AIza", 35), ("hf_", 34), ("npm_", 36), ("xai-", 80)),
        *(("pypi-Ag", 70), ("hvs.", 30), ("eyJhbGciOiJub25l.eyJzdWIiOiJtZSJ9.", 43), ("AKIA" + "Q7ZK2LM4" * 2, 0)),
    ],
)
def test_vendor_token_is_detected(prefix, length):
    token = prefix + RANDOM[:length]
    assert find_secrets(f"Use ({token}) there.") == [(5, 5 + len(token), "token")]


@pytest.mark.parametrize(
    ("template", "secret", "kind"),
    [
        ("my database password is {}", "hunter2", "statement"),
        ("The password for the staging database is {}.", "Summer2026", "statement"),
        ("The wifi password is '{}'", "swordfish", "statement"),
        ("my password is {}", "swordfish", "statement"),
        ('The passphrase is "{}".', "correct horse battery", "statement"),
        ("Password was changed to {}, tell Bob", "p@ssw0rd!", "statement"),
        ("our API key is {}", RANDOM[:20], "statement"),
        ("Log in as admin with password {}", "hunter2", "statement"),
        ("The user is 'admin', and the password is '{}'", "secure*pwd", "statement"),
        ("export DB_PASSWORD={}", "root", "assignment"),
        ("password: {}", "hunter2", "assignment"),
        ("**Password:** {}", "hunter2", "assignment"),
        ('{{"password": "{}"}}', "swordfish", "assignment"),
        ("client_secret = '{}'", RANDOM[:20], "assignment"),
        ("mysql --password={} shop", "root", "assignment"),
        ("deploy --token {}", RANDOM[:20], "assignment"),
        ("https://api.example/v1?access_token={}&page=2", RANDOM[:20], "assignment"),
        ("see postgresql://app:{}@host/db, then mail me@example.com", "p@ss1word", "URL password"),
        ("curl -H 'Authorization: Bearer {}'", RANDOM[:30], "authorization header"),
        ("The key:\n{}\nKeep it.", PRIVATE_KEY, "private key"),
        ('{{"pem": "{}"}}', json.dumps(PRIVATE_KEY)[1:-1], "private key"),
    ],
)
def test_secret_in_text_is_located_and_classified(template, secret, kind):
    text = template.format(secret)
    assert [(text[match.start : match.end], match.kind) for match in find_secrets(text)] == [(secret, kind)]


@pytest.mark.parametrize(
    "text",
    [
        "the password is stored in the vault",
        "The password is required.",
        "My password is expired.",
        "my password is in 1Password",
        "The password is 12 characters long, and the token is base64-encoded.",
        "The password is bcrypt-hashed, or the password is SHA256-hashed.",
        "The password for staging is in `secrets.yaml`; the API key is `STRIPE_API_KEY`.",
        "The secret is simplicity. The token was revoked on 2026-01-08.",
        "Password: see the runbook",
        "Log in with password authentication",
        "DB_PASSWORD=${DB_PASSWORD} TOKEN=$TOKEN API_KEY=<your key> SECRET={{ secret }} PASSWORD=$(cat file)",
        "OPENAI_API_KEY=your-api-key-here GITHUB_TOKEN=ghp_" + "x" * 36,
        "password = getpass(); token = response.token2; connect(password=password)",
        'password = os.environ["DB_PASSWORD"]',
        "def login(password: str, token: Token | None = None)",
        "max_tokens=4096 page_token=" + RANDOM[:20],
        "PASSWORD_FILE=/run/secrets/db",
        "postgresql://user:password@host/database and https://example.com:8443/@me",
        "Use Basic authentication or a Bearer token.",
        "sk-learn-compatible-estimators-and-pipelines, hf_hub_download, task-1234567890abcdefghijklmn",
        f"commit {'0a1b2c3d' * 5}, request {UUID}",
        "A key file starts with -----BEGIN RSA PRIVATE KEY----- and then has base64.",
        "password=[secret DB_PASSWORD]",
    ],
)
def test_ordinary_text_has_no_secret(text):
    assert find_secrets(text) == []


def test_built_in_directives_have_no_secrets():
    paths = list((Path(__file__).parents[2] / "src/toolcrib/builtin").rglob("*.md"))
    assert paths
    assert [path.name for path in paths if find_secrets(path.read_text())] == []


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "A",
        " ",
        "/",
        "a@",
        "a:",
        "://a:",
        "sk-",
        "eyJ",
        "eyJaaaaaaaaaaaa.",
        "password is ",
        "token=",
        "'",
        "${",
        "1",
    ],
)
def test_repetitive_input_does_not_cause_backtracking(unit):
    """At this length, a quadratic pattern would exceed the timeout of the suite."""
    text = unit * (300_000 // len(unit)) + " ."
    assert find_secrets(text) == []
    assert isinstance(extract_secrets("SETTING", text), list)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *(
            (path, True)
            for path in """.env apps/api/.env .ENV .env.local conf/prod.env .envrc .npmrc .netrc .pgpass .pypirc
            .git-credentials deploy/id_rsa id_ed25519_work /home/me/.ssh/id_github /home/me/.aws/credentials
            .docker/config.json .kube/config certs/server.key certs/privkey.pem store.p12""".split()  # noqa: SIM905
        ),
        *(
            (path, False)
            for path in """.env.example .env.local.sample .env.template example.env id_rsa.pub .ssh/known_hosts
            .env/bin/python environment.py env credentials credentials.py config.json .aws/config cacert.pem
            public_key.pem slides.key my.npmrc""".split()  # noqa: SIM905
        ),
    ],
)
def test_credential_file_is_recognized_by_its_path(path, expected):
    assert is_credential_file(path) == is_credential_file(Path(path)) == expected


def test_files_that_signatures_cover_are_stable():
    names = [".env", ".env.local", ".env.template", ".env.example", ".env.sample", ".npmrc", "prod.env"]
    assert list(filter(is_ignored_name, names)) == [".env", ".env.local", ".env.template"]
