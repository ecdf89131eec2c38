"""Where toolchains keep their programs, caches, settings and credentials. It is data: `places.py` applies it."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Toolchain:
    """Each text is a list, split at spaces. A path starts with `~`, `/` or a `$VARIABLE`, and may hold `*`.

    Attributes:
        locations: The variables that move its files, with their defaults. They pass into the sandbox.
        installs: Programs and dependencies, which are of use even if they cannot be written.
        caches: Folders that are of use only if they can be written too.
        settings: Files that commands see without their secrets.
        kept: A pattern for the only keys of `settings` to keep. By default, all that do not look secret.
        credentials: Hidden even inside a folder that is open.
        variables: Patterns for more variables that pass, unless they look secret.
    """

    locations: Mapping[str, str] = field(default_factory=dict)
    installs: str = ""
    caches: str = ""
    settings: str = ""
    kept: str = ".*"
    credentials: str = ""
    variables: str = ""


TOOLCHAINS = {
    "any": Toolchain(
        {
            "XDG_CACHE_HOME": "~/.cache",
            "XDG_CONFIG_HOME": "~/.config",
            "XDG_DATA_HOME": "~/.local/share",
            "XDG_STATE_HOME": "~/.local/state",
        },
        installs="""$SSL_CERT_FILE $SSL_CERT_DIR $REQUESTS_CA_BUNDLE $CURL_CA_BUNDLE $GIT_SSL_CAINFO $PIP_CERT
            $NODE_EXTRA_CA_CERTS /var/lib/ca-certificates /var/cache/fontconfig""",
        credentials="""~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.kube ~/.netrc ~/.docker/config.json $XDG_CONFIG_HOME/gh
            $XDG_CONFIG_HOME/gcloud $XDG_DATA_HOME/keyrings $XDG_DATA_HOME/python_keyring""",
        variables="LANG LANGUAGE LC_.* TZ USER LOGNAME SHELL CI SOURCE_DATE_EPOCH",
    ),
    "git": Toolchain(
        installs="$XDG_CONFIG_HOME/git/ignore $XDG_CONFIG_HOME/git/attributes ~/.gitignore_global ~/.gitignore",
        settings="~/.gitconfig $XDG_CONFIG_HOME/git/config",
        kept="name|email|defaultbranch|autocrlf|eol|excludesfile|directory",
        credentials="~/.git-credentials $XDG_CONFIG_HOME/git/credentials",
        variables="GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)",
    ),
    "version managers": Toolchain(
        {"ASDF_DATA_DIR": "~/.asdf", "MISE_DATA_DIR": "$XDG_DATA_HOME/mise", "SDKMAN_DIR": "~/.sdkman"},
        installs="""$ASDF_DIR $ASDF_DATA_DIR ~/.tool-versions ~/.asdfrc $MISE_DATA_DIR $XDG_STATE_HOME/mise
            $SDKMAN_DIR ~/.nix-profile""",
        settings="""$XDG_CONFIG_HOME/mise/config.toml $ASDF_DATA_DIR/installs/nodejs/*/etc/npmrc
            $MISE_DATA_DIR/installs/node/*/etc/npmrc""",
        variables=r"ASDF_\w+_VERSION MISE_\w+_VERSION",
    ),
    "python": Toolchain(
        {
            "PYENV_ROOT": "~/.pyenv",
            "PIP_CACHE_DIR": "$XDG_CACHE_HOME/pip",
            "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
            "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python",
            "UV_TOOL_DIR": "$XDG_DATA_HOME/uv/tools",
            "PIPX_HOME": "$XDG_DATA_HOME/pipx",
            "POETRY_CACHE_DIR": "$XDG_CACHE_HOME/pypoetry",
            "WORKON_HOME": "~/.virtualenvs",
        },
        installs="""$VIRTUAL_ENV $PYENV_ROOT $UV_PYTHON_INSTALL_DIR $UV_TOOL_DIR $PIPX_HOME/venvs $PIPX_HOME/shared
            ~/.local/pipx/venvs ~/.local/pipx/shared ~/.local/lib $WORKON_HOME $PIP_FIND_LINKS $UV_FIND_LINKS
            $XDG_DATA_HOME/virtualenvs $XDG_DATA_HOME/pypoetry/venv $XDG_DATA_HOME/hatch ~/.python-version""",
        caches="""$PIP_CACHE_DIR $UV_CACHE_DIR $POETRY_CACHE_DIR $XDG_CACHE_HOME/pdm $XDG_CACHE_HOME/pipenv
            $XDG_CACHE_HOME/pre-commit""",
        settings="""$PIP_CONFIG_FILE $XDG_CONFIG_HOME/pip/pip.conf ~/.pip/pip.conf /etc/pip.conf $UV_CONFIG_FILE
            $XDG_CONFIG_HOME/uv/uv.toml /etc/uv/uv.toml $XDG_CONFIG_HOME/pypoetry/config.toml
            $UV_TOOL_DIR/*/uv-receipt.toml $PYENV_ROOT/versions/*/pip.conf $WORKON_HOME/*/pip.conf""",
        credentials="""~/.pypirc $XDG_DATA_HOME/uv/credentials $XDG_CONFIG_HOME/pypoetry/auth.toml
            $PIPX_HOME/venvs/*/pipx_metadata.json $WORKON_HOME/*/bin/postactivate""",
        variables=r"PYTHON[A-Z]+ PYENV_VERSION PYTEST_ADDOPTS PIP_\w+ UV_\w+ POETRY_VIRTUALENVS_\w+",
    ),
    "conda": Toolchain(
        installs="""$CONDA_PREFIX $MAMBA_ROOT_PREFIX ~/miniconda3 ~/miniforge3 ~/anaconda3 ~/micromamba ~/.conda/envs
            ~/.pixi/envs""",
        credentials="""~/.condarc ~/*conda3/pkgs/urls* ~/miniforge3/pkgs/urls* ~/*conda3/envs/*/conda-meta/state
            ~/miniforge3/envs/*/conda-meta/state ~/.conda/envs/*/conda-meta/state""",
        variables="CONDA_(DEFAULT_ENV|EXE|PYTHON_EXE|SHLVL) MAMBA_EXE",
    ),
    "node": Toolchain(
        {
            "NVM_DIR": "~/.nvm",
            "FNM_DIR": "$XDG_DATA_HOME/fnm",
            "VOLTA_HOME": "~/.volta",
            "COREPACK_HOME": "$XDG_CACHE_HOME/node/corepack",
            "NPM_CONFIG_CACHE": "~/.npm",
            "NPM_CONFIG_USERCONFIG": "~/.npmrc",
            "PNPM_HOME": "$XDG_DATA_HOME/pnpm",
            "BUN_INSTALL": "~/.bun",
            "DENO_DIR": "$XDG_CACHE_HOME/deno",
            "PLAYWRIGHT_BROWSERS_PATH": "$XDG_CACHE_HOME/ms-playwright",
        },
        installs="""$NVM_DIR $FNM_DIR $VOLTA_HOME ~/.nodenv $COREPACK_HOME $PNPM_HOME ~/Library/pnpm ~/.pnpm-store
            $XDG_CONFIG_HOME/yarn/global $BUN_INSTALL $PLAYWRIGHT_BROWSERS_PATH $XDG_CACHE_HOME/Cypress
            $XDG_CACHE_HOME/puppeteer $XDG_CACHE_HOME/node-gyp""",
        caches="""$NPM_CONFIG_CACHE/_cacache $NPM_CONFIG_CACHE/_npx $XDG_CACHE_HOME/pnpm $XDG_CACHE_HOME/yarn
            ~/.yarn/berry $DENO_DIR""",
        settings="""$NPM_CONFIG_USERCONFIG $XDG_CONFIG_HOME/pnpm/rc /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc
            $NVM_DIR/versions/node/*/etc/npmrc $FNM_DIR/node-versions/*/installation/etc/npmrc
            $VOLTA_HOME/tools/image/node/*/etc/npmrc""",
        credentials="~/.yarnrc ~/.yarnrc.yml ~/.bunfig.toml",
        variables=r"NODE_(ENV|OPTIONS|PATH) (?i:p?npm_config_\w+) COREPACK_ENABLE_\w+ NODENV_VERSION",
    ),
    "rust": Toolchain(
        {"CARGO_HOME": "~/.cargo", "RUSTUP_HOME": "~/.rustup"},
        installs="$RUSTUP_HOME $CARGO_HOME/bin $CARGO_HOME/registry $CARGO_HOME/git",
        caches="$CARGO_TARGET_DIR $XDG_CACHE_HOME/sccache",
        settings="$CARGO_HOME/config.toml $CARGO_HOME/config",
        credentials="$CARGO_HOME/credentials*",
        variables=r"CARGO_\w+ RUST(C|DOC|UP)?_\w+ RUST(DOC)?FLAGS",
    ),
    "go": Toolchain(
        {
            "GOPATH": "~/go",
            "GOMODCACHE": "$GOPATH/pkg/mod",
            "GOCACHE": "$XDG_CACHE_HOME/go-build",
            "GOENV": "$XDG_CONFIG_HOME/go/env",
        },
        installs="$GOROOT ~/sdk/go* ~/.goenv $GOMODCACHE $GOPATH/pkg/sumdb $GOPATH/bin",
        caches="$GOCACHE",
        settings="$GOENV",
        variables=r"GO(FLAGS|OS|ARCH|BIN|WORK|DEBUG|EXPERIMENT|TOOLCHAIN|111MODULE|PRIVATE|(NO)?(PROXY|SUMDB)) CGO_\w+",
    ),
    "maven": Toolchain(
        installs="$JAVA_HOME $MAVEN_HOME $M2_HOME ~/.jdks ~/.jenv ~/.m2/repository ~/.m2/wrapper ~/.m2/toolchains.xml",
        settings="~/.m2/settings.xml $MAVEN_HOME/conf/settings.xml $M2_HOME/conf/settings.xml /etc/maven/settings.xml",
        credentials="~/.m2/settings-security.xml $SDKMAN_DIR/candidates/maven/*/conf/settings-security.xml",
        variables="MAVEN_(OPTS|ARGS) JAVA_(OPTS|TOOL_OPTIONS) CLASSPATH",
    ),
    "gradle": Toolchain(
        {"GRADLE_USER_HOME": "~/.gradle"},
        installs="$GRADLE_HOME $GRADLE_USER_HOME/jdks $ANDROID_HOME $ANDROID_SDK_ROOT ~/.konan",
        caches="""$GRADLE_USER_HOME/caches $GRADLE_USER_HOME/wrapper ~/.ivy2/cache ~/.ivy2/local ~/.sbt/boot
            $XDG_CACHE_HOME/coursier""",
        settings="$GRADLE_USER_HOME/gradle.properties",
        kept=r"org\.gradle\..*",
        variables="GRADLE_OPTS",
    ),
    "ruby": Toolchain(
        {"RBENV_ROOT": "~/.rbenv"},
        installs="""$RBENV_ROOT $GEM_HOME $GEM_PATH ~/.rubies ~/.rvm/rubies ~/.rvm/gems ~/.gem/ruby
            $XDG_DATA_HOME/gem/ruby /var/lib/gems""",
        credentials="~/.gem/credentials $XDG_DATA_HOME/gem/credentials ~/.bundle/config",
        variables="RBENV_VERSION RUBY(OPT|LIB) BUNDLE_(PATH|GEMFILE|WITHOUT)",
    ),
    "c": Toolchain(
        installs="$LD_LIBRARY_PATH $LIBRARY_PATH $CPATH $PKG_CONFIG_PATH $CUDA_HOME $VCPKG_ROOT ~/.conan2/p",
        caches="$XDG_CACHE_HOME/ccache $XDG_CACHE_HOME/zig",
        variables=r"CC CXX FC AR LD (C|CXX|CPP|LD|MAKE)FLAGS CMAKE_\w+",
    ),
    "others": Toolchain(
        {"NUGET_PACKAGES": "~/.nuget/packages", "PUB_CACHE": "~/.pub-cache"},
        installs="""$DOTNET_ROOT $NUGET_PACKAGES $PUB_CACHE/hosted $PUB_CACHE/git ~/.ghcup ~/.cabal/packages
            ~/.cabal/store ~/.opam ~/.hex/packages ~/.mix/archives ~/.julia/packages ~/.julia/artifacts
            /var/lib/ghc /var/lib/texmf""",
        caches="$XDG_CACHE_HOME/composer",
        credentials="~/.nuget/NuGet $XDG_CONFIG_HOME/composer/auth.json ~/.hex/hex.config",
    ),
}
# In the top folder of any installation.
INSTALLATION_SETTINGS = ("pip.conf", "etc/npmrc", "conf/settings.xml")
INSTALLATION_CREDENTIALS = (".condarc", "condarc", "conda-meta/state")
# A folder with one of these is an installation, and not a project of the user's that has a `bin` and a `lib`.
INSTALLATION_MARKS = (
    *("pyvenv.cfg", "conda-meta", "lib/node_modules", "lib/python3*", "lib/ruby", "lib/rustlib", "lib/gcc"),
    *("lib/modules", "pkg/tool", "boot/plexus-*", "lib/gradle-*", "bin/cache/dart-sdk", "lib/clang", "shims"),
)
# Toolchains look for these in the folders above a project too.
ABOVE_THE_PROJECT = (
    *(".tool-versions", ".python-version", ".nvmrc", ".node-version", ".ruby-version", "rust-toolchain.toml"),
    *("node_modules", ".venv"),
)
