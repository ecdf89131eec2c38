"""A small project with a real dependency for each toolchain, and a registry on loopback to fetch it from."""

import base64
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support import TOOLS, missing
from tests.support.workspace import commit_all, make

SECRET = "pl4nted7Kq2xW9vB"
DEPENDENCIES = TOOLS / "dependencies"


@dataclass
class Project:
    """`write` gets the registry's folder and URL. `fetch` runs outside while that is up, and `test` afterwards."""

    write: Callable[[Path, str], None]
    fetch: str
    clean: str  # so that the test needs the cache
    test: str
    passed: str


def existing(folder, pattern):
    return next(Path(folder).glob(pattern), None) or missing(f"{folder} has no {pattern}: see .ci/run")


def with_password(url):
    return url.replace("://", f"://me:{SECRET}@")


def python_project(registry, url):
    for name in ("six", "flit_core"):
        (registry / name.replace("_", "-")).mkdir()
        shutil.copy(existing(DEPENDENCIES, f"{name}-*.whl"), registry / name.replace("_", "-"))
    make(
        {
            "pyproject.toml": """
                [project]
                name = "app"
                version = "1"
                description = ""
                requires-python = ">=3.11"
                dependencies = ["six"]
                [build-system]
                requires = ["flit_core"]
                build-backend = "flit_core.buildapi"
            """,
            "src/app.py": "import six\ndef text(data): return six.ensure_text(data)\n",
            "test_app.py": "import app, unittest\n"
            "class T(unittest.TestCase):\n    def test(self): assert app.text(b'a') == 'a'\n",
            Path.home() / ".config/pip/pip.conf": f"[global]\nindex-url = {with_password(url)}\n",
            Path.home() / ".config/uv/uv.toml": f'[[index]]\nurl = "{with_password(url)}"\ndefault = true\n',
        }
    )


def node_project(registry, url):
    tarball = Path(shutil.copy(existing(DEPENDENCIES, "is-number-*.tgz"), registry))
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()}"
    package = {"name": "is-number", "version": "7.0.0", "dist": {"tarball": url + tarball.name, "integrity": integrity}}
    listing = {"name": "is-number", "dist-tags": {"latest": "7.0.0"}, "versions": {"7.0.0": package}}
    manifest = {"name": "app", "dependencies": {"is-number": "7.0.0"}, "scripts": {"test": "node --test app.test.js"}}
    token = f"{url.removeprefix('http:')}:_authToken={SECRET}\n"
    make(
        {
            registry / "is-number": json.dumps(listing),
            "package.json": json.dumps(manifest),
            "app.test.js": "require('node:test')('n', () => require('assert')(require('is-number')('7')))",
            ".npmrc": f"audit=false\nshamefully-hoist=true\n{token}",  # pnpm refuses if it sees another hoist setting
            Path.home() / ".npmrc": f"registry={url}\nupdate-notifier=false\n{token}",
        }
    )


def cargo_project(registry, url):
    source = existing("/usr/share/cargo/registry", "itoa-1.*")
    crate = registry / "crates/itoa" / source.name.removeprefix("itoa-") / "download"
    crate.parent.mkdir(parents=True)
    with tarfile.open(crate, "w:gz") as archive:
        archive.add(source, source.name)
    checksum = hashlib.sha256(crate.read_bytes()).hexdigest()
    entry = {"name": "itoa", "vers": crate.parent.name, "deps": [], "features": {}, "cksum": checksum}
    make({registry / "index/config.json": json.dumps({"dl": f"{url}crates"})})
    make({registry / "index/it/oa/itoa": json.dumps(entry)})
    commit_all(registry / "index")
    make(
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\nitoa = "1"',
            "src/lib.rs": 'extern crate itoa; #[test] fn n() { assert_eq!(itoa::Buffer::new().format(7), "7"); }',
            Path.home() / ".cargo/config.toml": f"""
                source.crates-io.replace-with = "ours"
                source.ours.registry = "file://{registry}/index"
                registries.other = {{ index = "{url}", token = "{SECRET}" }}
            """,
        }
    )


def maven_project(registry, url):
    repository = Path("/usr/share/maven-repo")
    (registry / "maven").symlink_to(repository)
    plugins = ""
    for name in ("resources", "compiler", "surefire"):
        artifact = f"maven-{name}-plugin"
        folder = existing(repository / "org/apache/maven/plugins", artifact)
        version = max(jar.parent.name for jar in folder.glob("*/*.jar"))
        plugins += f"<plugin><artifactId>{artifact}</artifactId><version>{version}</version></plugin>"
    make(
        {
            "pom.xml": f"""<project><modelVersion>4.0.0</modelVersion>
                <groupId>app</groupId><artifactId>app</artifactId><version>1</version>
                <properties><maven.compiler.source>8</maven.compiler.source><forkCount>0</forkCount>
                <maven.compiler.target>8</maven.compiler.target></properties>
                <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>
                <version>4.x</version></dependency></dependencies>
                <build><plugins>{plugins}</plugins></build></project>""",
            "src/test/java/AppTest.java": "public class AppTest { @org.junit.Test public void n() {} }",
            Path.home() / ".m2/settings.xml": f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
                <!-- {SECRET} --><servers><server><id>ours</id><username>me</username><password>{SECRET}</password>
                </server></servers>
                <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{url}maven</url></mirror></mirrors>
                <profiles><profile><id>sign</id><properties><gpg.x>{SECRET}</gpg.x></properties></profile></profiles>
                </settings>""",
        }
    )


def go_project(registry, url):
    module = "github.com/google/uuid"
    source = existing("/usr/share/gocode/src", module)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for file in source.iterdir():
            files.write(file, f"{module}@v1.3.0/{file.name}")
    versions = registry / module / "@v"
    make(
        {
            versions / "v1.3.0.zip": archive.getvalue(),
            versions / "v1.3.0.mod": (source / "go.mod").read_bytes(),
            versions / "v1.3.0.info": '{"Version": "v1.3.0"}',
            "go.mod": f"module app\ngo 1.19\nrequire {module} v1.3.0\n",
            "app_test.go": f'package app\nimport ("testing"; "{module}")\nfunc TestN(t *testing.T) {{ uuid.New() }}\n',
            Path.home() / ".config/go/env": f"GOPROXY={url},{with_password(url)}\nGOSUMDB=off\nCGO_ENABLED=0\n",
        }
    )


def outside(command):
    result = subprocess.run(["bash", "-c", f"exec 2>&1; {command}"], stdout=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 0, result.stdout
    return result.stdout


_PIP = "python3 -m pip install -q --user --no-warn-script-location"
PROJECTS = {
    "pip": Project(
        python_project,
        fetch=f"{_PIP} six flit_core",
        clean="python3 -m pip uninstall -qy app",
        test=f"{_PIP} --no-index --no-build-isolation . && python3 -m unittest",
        passed="Ran 1 test",
    ),
    "uv": Project(
        python_project,
        fetch="uv sync",
        clean="rm -r .venv",
        test="uv sync --offline --locked && uv run --offline python -m unittest",
        passed="Ran 1 test",
    ),
    "npm": Project(node_project, "npm install", "rm -r node_modules", "npm ci --offline && npm test", "pass 1"),
    "pnpm": Project(
        node_project,
        fetch="pnpm install",
        clean="rm -r node_modules/.pnpm/is-number*",  # the rest says which store it was installed from
        test="pnpm add --offline is-number@7.0.0 && pnpm test",
        passed="pass 1",
    ),
    "cargo": Project(cargo_project, "cargo fetch", "rm -r target", "cargo test --offline --lib", "1 passed"),
    "mvn": Project(maven_project, "mvn -B -q test", "rm -r target", "mvn -B -o test", "Tests run: 1, Failures: 0"),
    "go": Project(go_project, "go mod tidy", "true", "go test -vet=off -count=1 -v", "--- PASS: TestN"),
}
