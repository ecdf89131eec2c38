import base64
import json
import random
import string
import textwrap
from pathlib import Path

import pytest
from pathspec import GitIgnoreSpec

from fabrica.core.errors import ConfigurationError
from fabrica.system import secrets
from fabrica.system.secret_paths import is_secret_file
from fabrica.system.secrets import MASK, SecretFiles, mask_secrets
from fabrica.system.settings import Settings
from tests.support.git import TOKEN

KEY_LINES = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(583)).decode(), 64)
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))
KEY = "\n".join([BEGIN, *KEY_LINES, END, ""])


def test_secret_files():
    secret = ".env a/.env.local .ENV prod.env id_rsa k/id_ed25519 tls.key a.PEM .aws/credentials .npmrc secrets.yaml"
    plain = ".env.example .env.local.sample id_rsa.pub secrets.py environment.ts keyboard.py .env/lib/a.py auth.json"
    assert [name for name in f"{secret} {plain}".split() if is_secret_file(name)] == secret.split()


def test_exclusions_are_gitignore_patterns():
    exclude = ["private/", "*.csv", "/top.txt", ".env.example"]
    paths = ["a/private/x", "b/c.csv", "top.txt", ".env.example", "a/top.txt", "private", "c.csvx"]
    assert [path for path in paths if path in SecretFiles(Path.cwd(), Settings(exclude=tuple(exclude)))] == paths[:4]
    with pytest.raises(ConfigurationError, match="only add up"):
        _ = "a.csv" in SecretFiles(Path.cwd(), Settings(exclude=(*exclude, " !a.csv")))


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *((template, TOKEN) for template in ("{}", "-{}", "+{}", 'x = "{}"', "a\\n{}", "https://{}@host/", "鍵{}")),
        ("id {}", "AKIA" + "Q3EGRT5YHN7UJM2K"),
        ("{}", "sk-" + "proj-" + "Ab1_" * 12),
        ("{}", "xoxb-" + "1234567890-abcdefghij"),
        ("{}", "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl"),
        ("postgres://app:{}@db/app", "s3cr3t!"),
        ("DB_PASSWORD={}\r", "hunter2hunter2"),
        ('  "apiKey": "{}",', "9f8e7d6c5b4a"),
        ("password = '{}'", "correcthorsebattery"),
        ("aws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCY8dJq2mZpLk"),
        ("aws_secret_access_key = {}", "/JalrXUtnFEMI/K7MDENG/" + "bPxRfiCY8dJq2mZpLk"),
        ("postgres://app:{}@db/app", "p@ss1word"),
        ("smtp://ada@example.com:{}@mail", "Zq81Lm0xPPa"),
        ("client-key-data: {}", base64.b64encode(KEY.encode()).decode()[:200]),
        *(
            (template, "9f8e7d6c5b4a")
            for template in (
                'const apiKey: string = "{}";',
                'const API_KEY: &str = "{}";',
                'api_key: Optional[str] = "{}"',
                'token: str | None = "{}"',
                'SECRET_KEY = b"{}"',
                'os.getenv("API_KEY", "{}")',
                "define('DB_PASSWORD', '{}');",
                r'"{{\"password\":\"{}\"}}"',
                "<password>{}</password>",
                "DB_PASS={}",
                "STRIPE_KEY: {}",
                "encryption_key: {}",
                "deploy --token {} --force",
                'login --client-secret "{}"',
                "psql --db-password={}",
                "curl -u ada@example.com:{} https://host",
                "  --user 'ada:{}' \\",
            )
        ),
        ("Authorization: Bearer {}", "8f14e45fceea167a5a36dedd4bea2543"),
    ],
)
def test_a_secret_is_masked_and_nothing_else(template, secret):
    masked = f"a\n{template.format(MASK)}\nb"
    assert mask_secrets(f"a\n{template.format(secret)}\nb") == (masked, 1)
    assert mask_secrets(masked) == (masked, 0)


@pytest.mark.parametrize(
    "text",
    [
        KEY,
        KEY.replace("\n", "\r\n"),
        textwrap.indent(KEY, "+"),
        textwrap.indent(KEY, "-    "),
        textwrap.indent(KEY, "config.yml:12:"),
        json.dumps({"private_key": KEY}),
        "".join(f'"{line}\\n" +\n' for line in KEY.splitlines()),
        "\n".join([BEGIN, *KEY_LINES[:3]]),
        "\n".join(f" {line}" for line in KEY_LINES[2:6]),
    ],
    ids=["plain", "crlf", "added", "indented", "grep", "json", "concatenated", "start", "middle"],
)
def test_a_private_key_is_masked_in_any_wrapping(text):
    masked, count = mask_secrets(text)
    assert count and masked.count("\n") == text.count("\n")
    assert not [line for line in KEY_LINES[:-1] if line[8:24] in masked]


@pytest.mark.parametrize("user", [TOKEN, "a1b2c3d4e5f6a7b8c9d0e1f2"])
def test_a_password_is_masked_after_a_name_that_is_a_secret_too(user):
    assert mask_secrets(f"https://{user}:correcthorse@host/x") == (f"https://{MASK}:{MASK}@host/x", 2)


@pytest.mark.parametrize(
    "template", ["    private_key: {}", "def f(token: {} = None)", 'secret: "{}"', "password: {};"]
)
def test_a_type_is_no_secret(template):
    types = "Ed25519PrivateKey ed25519.Ed25519PrivateKey X25519PrivateKey|None Secp256k1SecretKey Aes256Gcm Uint8Array"
    types += " OAuth2Credentials Argon2Hash RSA2048Key X509Certificate? crypto::P256SigningKey Base64String KeyV2Ref"
    assert [name for name in types.split() if mask_secrets(template.format(name))[1]] == []
    secrets = ["Summer2024Secure", "Hunter2Hunter2", "Ed25519x9Qm2Lp", "MyPassw0rdIsLong"]
    rng = random.Random(1)
    secrets += ["7" + "".join(rng.choices(string.ascii_letters + string.digits, k=11)) for _ in range(50)]
    assert [value for value in secrets if MASK not in mask_secrets(template.format(value))[0]] == []


def test_ordinary_code_is_left_alone():
    code = f"""
        token = next_token2
        password: str = Field(min_length=8)
        api_key = os.environ["API_KEY"]
        secret: ${{{{ secrets.DEPLOY_KEY_2 }}}}
        PASSWORD_FIELD = "new_password"
        BAD_PASSWORD: "Incorrect name or password"
        FIELDS = ("PASSWORD", "username", "token", "oauth2state")
        cache_key = "9f8e7d6c5b4a"
        PUBLIC_KEY = "9f8e7d6c5b4a"
        TLS_KEY = "/etc/ssl2/a1b2.key"
        private_key = "/Users/ada/key2"
        max_token = 100000000
        fit(max_token=1_000_000)
        token = self.token2string
        S3_KEY = "data/2024/train-00001.parquet"
        change(password="Passw0rd!", new_password="newpass456")
        "password": "Contraseña", 'password' => 'required|min:8'
        postgres://app:app@db:5432/app
        token = response2.access_token
        url = f"https://user:{{password}}@host"
        class = "task-1234567890abcdefghijklmn"
        if line.startswith("{BEGIN}"): return parse_the_private_key(line)
        deploy --token "$DEPLOY_TOKEN_2" --password-file keys/db2024.txt --secret id=npm2,src=.npmrc
        docker run -u 10001000:10001000 --user www-data:www-data2 && curl -u "ada:$PASSWORD_2"
        sha256: {"0123456789abcdef" * 4}
    """
    assert mask_secrets(code) == (code, 0)


@pytest.mark.parametrize(
    "piece",
    [
        *("a", "eyJ", "-eyJaaaaaaaa", "sk-", "token=", "key: str", 'pass="\\', "://a:", BEGIN, " ", "Bearer ", "A1b\n"),
        *("-", "--token ", " -u a:1"),
    ],
)
def test_repetition_does_not_stall_the_scan(piece):
    """A quadratic scan of this much would run into the suite's timeout."""
    text = piece * (300_000 // len(piece))
    assert mask_secrets(text)[0].count("\n") == text.count("\n")


def test_copies_and_variants_of_secret_files():
    secret = [
        *(".env~", "#.env#", "..env.swp", ".envrc.orig", "credentials.json.bak", "credentials (1).json", "tls.key.1"),
        *("secrets.prod.yaml", "secrets-prod.yml", "prod.secrets.yaml", ".secrets.toml", "id_rsa.old", "A.ENV.Bak"),
        *(
            "x.tfstate.backup",
            ".codex/auth.json.bak",
            "dots/fabrica/chatgpt/login.json",
            ".env copy",
            ".npmrc.20240101",
        ),
    ]
    plain = [
        *("secrets.example.yaml", "example.secrets.yaml", "credentials.schema.json", ".env.example~", "a.py~"),
        *(
            "secret_scanning.yml",
            "external-secrets.yaml",
            "secrets.test.ts",
            "id_rsa.pub.bak",
            "env",
            "key",
            "login.json",
        ),
    ]
    assert [name for name in secret + plain if is_secret_file(name)] == secret


@pytest.mark.parametrize(
    "text",
    [
        *(f'login(password="{each}")' for each in ("testpass", "testpass123", "Password1!", "wrongpass", "12345678")),
        *(f'{name} = "orders:v2"' for name in ("CACHE_KEY", "REDIS_KEY", "token")),
        *('S3_KEY = "reports/2024/summary.csv"', 'SESSION_KEY = "user:123:cart"', 'CACHE_KEY = "9f8e7d6c5b4a"'),
        *("postgres://postgres:postgres@db/app", "ssh://git@host/x.git", "Authorization: Bearer test-token-123456"),
    ],
)
def test_stock_passwords_and_names_are_left_alone(text):
    assert mask_secrets(text) == (text, 0)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("origin\thttps://{}@host/x.git (fetch)", "0123456789abcdef0123" * 2),
        ("url = https://{}:x-oauth-basic@host/x.git", "0123456789abcdef0123" * 2),
        ("\textraheader = AUTHORIZATION: basic {}", "eC1hY2Nlc3MtdG9rZW46YWJj"),
        ("http.extraheader=Authorization: token {}", "9f8e7d6c5b4a3f2e"),
        ("http.https://host/.extraHeader=X-Auth: {}", "9f8e7d6c5b4a"),
        ("authorization: bearer {}", "9f8e7d6c5b4a3f2e"),
        ('password="{}"', "testK93xq0Lm"),
        ('BLOCK_KEY = "{}"', "9f8e7d6c5b4a"),
        ('API_KEY = "{}"', "user:a8f3K2m9Qx71"),
    ],
)
def test_credentials_in_git_configuration_and_beside_stock_words(template, secret):
    assert mask_secrets(template.format(secret)) == (template.format(MASK), 1)


def excluding(*patterns):
    return SecretFiles(Path.cwd(), Settings(exclude=patterns))


def test_no_exclusion_can_hang():
    assert "a" * 200 not in excluding("*a" * 12 + "*b")
    assert "a/" * 200 + "a" not in excluding("**/a/" * 12 + "b")


def test_an_exclusion_holds_in_any_spelling_that_reaches_the_file():
    Path("data").mkdir()
    ignores_case = Path("DATA").exists()
    assert ("DATA/new" in excluding("data/")) == ignores_case
    if not ignores_case:
        Path("DATA").symlink_to("data")  # as such a file system answers
    assert "DATA/new" in excluding("data/") and "re\u0301sume\u0301" in excluding("résumé")


def test_exclusions_withhold_all_that_pathspec_matches():
    """The settings of the first release were read with it."""
    chance = random.Random(4)
    names = ["a", "b", "ab", "a.c"]
    for _ in range(400):
        steps = chance.choices([*names, "*", "**", "?", "a*", "*.c", "[ab]", "[!b]*"], k=chance.randint(1, 3))
        pattern = chance.choice(["", "/"]) + "/".join(steps) + chance.choice(["", "/", " "])
        ours, theirs = excluding(pattern), GitIgnoreSpec.from_lines([pattern])
        for path in ("/".join(chance.choices(names, k=chance.randint(1, 4))) for _ in range(15)):
            assert path in ours or not theirs.match_file(path), (pattern, path)


def test_the_cues_of_a_slow_rule_miss_none_of_its_matches():
    chance = random.Random(3)
    names = ["password", "PASSWD", "passphrase", "DB_PASS", "Secret", "token", "apiKey", "X_KEY", "secret_key_base"]
    signs = ["", '"', '\\"', "']", ": str", " ", "\t", "=", ":", "=>", ":=", '", ', "'"]
    values = ["vq83LmzT0p4x", '"vq83LmzT0p4x"', KEY_LINES[0], f"{KEY_LINES[0]}abc123"]
    found = 0
    for _ in range(4000):
        line = [chance.choice(names), *chance.choices(signs, k=chance.randint(0, 3)), chance.choice(values)]
        text = "İß\n" + "".join(line) + chance.choice(["", "\n", "\r\n", "\r", " key=token=12345678\nx"])
        for rule in secrets._rules()[-2:]:
            spans = [match.span() for match in rule.pattern.finditer(text)]
            assert [match.span() for match in rule.matches(text, secrets._lowered(text))] == spans, text
            found += len(spans)
    assert found > 500
