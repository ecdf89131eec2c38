"""A batch job: what answers its rows, where they run, and what it tells a Temporal worker."""

import json
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from fabrica.agent.facade import Agent
from fabrica.app.agents import build_agent, mcp_toolset
from fabrica.app.spec import AgentSpec
from fabrica.batch.attempt import Answerer, Prompt
from fabrica.batch.batch import Executor
from fabrica.batch.evaluation.grading import JUDGE_SCHEMA, judge_instructions
from fabrica.batch.evaluation.run import Candidate, split_effort
from fabrica.batch.identity import Identity
from fabrica.batch.local import Abandonment, LocalExecutor
from fabrica.batch.shared_tools import SharedToolset
from fabrica.batch.tables.template import InputsTemplate, Template
from fabrica.batch.temporal.server import Temporal
from fabrica.core.context import RunContext
from fabrica.core.errors import ConfigurationError, FabricaError, InputError
from fabrica.core.results import RunResult
from fabrica.models import providers
from fabrica.models.quota_guard import QuotaGuard
from fabrica.system.settings import EFFORTS, VERBOSITIES, Settings

# The whole of what a batch can tell a worker. Tool sets and fabric agents are only named: the worker must allow them.
# Every other field of an `AgentSpec` is the worker's own. The keys are a stored format.
_SHAPING_KEYS = ("instructions", "output_schema", "tools")
_SPEC_KEYS = (*_SHAPING_KEYS, "max_steps", "max_tokens", "timeout", "quota_reserve", "wait_for_quota")
_SETTING_KEYS = ("model", "reasoning_effort", "verbosity")
SKILL_KEYS = ("skills", "resources", "skill_roots", "skills_on_demand")  # they travel as instructions
BATCH_KEYS = ("instructions", "output_schema", "max_steps", "max_tokens", "timeout")  # a worker has no say in these
_NOT_THE_WORKERS = (*_SPEC_KEYS, *SKILL_KEYS, "max_credits")
WORKER_KEYS = [field.name for field in fields(AgentSpec) if field.name not in _NOT_THE_WORKERS]

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class BatchJob:
    """The agent of a batch, or the most that a worker allows one."""

    spec: AgentSpec
    settings: Settings
    fabric_agents: tuple[str, ...] = ()  # each `[PACKAGE/]NAME`; a batch has one at most
    allow_tools: tuple[str, ...] = ()  # tool references that their manifests may use
    shared_mcp: SharedToolset | None = None

    def template(self, prompt: str | None, attach: Sequence[str] = ()) -> Template:
        if not self.fabric_agents:
            return Template(prompt, attach)
        from fabrica.fabric.team import parse_team

        return InputsTemplate(prompt, parse_team(self._manifest()).inputs)

    def sharing_mcp(self) -> Self:
        """The same agent with one set of MCP servers for all rows. Run its work through `closing`."""
        toolset = mcp_toolset(self.spec)
        if toolset is None:
            raise InputError("--share-mcp has no servers to share. Add --mcp-config FILE.")
        return replace(self, shared_mcp=SharedToolset(toolset))

    async def closing(self, work: Awaitable[ResultT]) -> ResultT:
        try:
            return await work
        finally:
            if self.shared_mcp:
                await self.shared_mcp.aclose()

    def answerer(self) -> Answerer:
        self._check_quota_options()
        return self._fabric_answerer() if self.fabric_agents else self._agent().run

    def candidate(self, name: str) -> Candidate:
        """The same agent on the model `name`, which may end in an effort."""
        model, effort = split_effort(name)
        if not model.strip():
            raise InputError("A model needs a name. See `fabrica models`.")
        settings = replace(self.settings, model=model, reasoning_effort=effort or self.settings.reasoning_effort)
        job = replace(self, settings=settings)
        return Candidate(name, job.answerer(), job.identity())

    def judge(self, criterion: str, name: str) -> Candidate:
        """An agent with no tools that grades answers, and leaves as much quota as this one."""
        spec = AgentSpec(
            judge_instructions(criterion),
            JUDGE_SCHEMA,
            workspace=self.spec.workspace,
            quota_reserve=self.spec.quota_reserve,
            wait_for_quota=self.spec.wait_for_quota,
        )
        return BatchJob(spec, self.settings).candidate(name)

    def executor(self, temporal: Temporal | None, concurrency: int, *, detach: bool, cancel: bool) -> Executor:
        """Where the rows run: in this process, or on `temporal`."""
        if not temporal and cancel:
            return Abandonment(concurrency)
        if not temporal:
            answerer = self.answerer()
            return LocalExecutor(lambda _row: answerer, concurrency)
        if detach:
            self.check_background()
        temporal.require_sdk()
        from fabrica.batch.temporal.client import TemporalExecutor

        if cancel:
            return TemporalExecutor(temporal, self.payload(), concurrency, "cancel")
        return TemporalExecutor(temporal, self.payload(), concurrency, "detach" if detach else "attach")

    def identity(self) -> Identity:
        """What shapes an answer. Budgets do not: raising one to retry the failed rows keeps the finished ones."""
        job = self.payload()
        identity = {key: job.get(key) for key in (*_SHAPING_KEYS, *_SETTING_KEYS)}
        identity["provider"] = self.settings.provider
        if self.fabric_agents:
            identity["fabric_agent"] = {key: self._manifest().get(key) for key in ("name", "agents", "tasks")}
        spec = self.spec
        setup = [self.settings.shown_base_url, spec.mcp_config, spec.mcp_tools, spec.tools and spec.workspace]
        if self.fabric_agents or self.settings.model or providers.needs_model_name(self.settings):
            return Identity(identity, setup=setup)
        return Identity(identity, default_model=providers.load_model(None, self.settings).name, setup=setup)

    def payload(self) -> dict[str, Any]:
        """What a worker is told: all that is not a default. Skills travel as text, so that it needs no copy."""
        spec = replace(self.spec, instructions=self._instructions(), tools=tuple(sorted(self.spec.tools)))
        given = spec.to_dict()
        default = AgentSpec().to_dict()
        job = {key: given[key] for key in _SPEC_KEYS if given[key] != default[key]}
        job |= {key: value for key in _SETTING_KEYS if (value := getattr(self.settings, key))}
        if self.fabric_agents:
            job["fabric_agent"] = self.fabric_agents[0]
            if self.settings.sources.get("model") not in ("--model", "FABRICA_MODEL"):  # the manifest's comes first
                job.pop("model", None)
        return job

    def admit(self, job: Mapping[str, Any]) -> Answerer:
        """As a worker, what answers the rows of `job`. Raises if it asks for more than this worker allows."""
        if unknown := job.keys() - {*_SPEC_KEYS, *_SETTING_KEYS, "fabric_agent"}:
            raise FabricaError(f"It does not know `{min(unknown)}`. Upgrade Fabrica there.")
        spec = self._admitted_spec(AgentSpec.from_dict(job))
        fabric_agent = job.get("fabric_agent")
        if fabric_agent and fabric_agent not in self.fabric_agents:
            raise FabricaError(f"It was not started with --fabric-agent {fabric_agent}.")
        fabric_agents = (fabric_agent,) if fabric_agent else ()
        settings = self._admitted_settings({key: job[key] for key in _SETTING_KEYS if key in job})
        answerer = replace(self, spec=spec, settings=settings, fabric_agents=fabric_agents).answerer()

        async def answer(prompt: Prompt) -> RunResult[Any]:
            self.check_background()  # for each row, so that revoking the consent stops a running worker
            return await answerer(prompt)

        return answer

    def check_background(self) -> None:
        """For a worker and a detached batch: a provider may ask for consent to unattended use."""
        providers.require_unattended_use(self.settings)
        self._check_quota_options()

    def check(self) -> None:
        """As a worker, fail now: at the first row, it would stop a batch that other workers can serve."""
        providers.require_login(self.settings)
        for name in self.fabric_agents:
            replace(self, fabric_agents=(name,)).answerer()
        if not providers.needs_model_name(self.settings):  # else each batch names the model
            self._agent()

    def _admitted_spec(self, asked: AgentSpec) -> AgentSpec:
        own = self.spec
        granted = {*own.tools, "git-staged"} if "git" in own.tools else set(own.tools)
        if denied := [name for name in asked.tools if name not in granted]:
            raise FabricaError(f"It was not started with --tools {','.join(denied)}.")
        reserves = [reserve for reserve in (own.quota_reserve, asked.quota_reserve) if reserve is not None]
        return replace(
            own,
            **{key: getattr(asked, key) for key in (*BATCH_KEYS, "tools")},
            approve=tuple(name for name in own.approve if name in asked.tools),
            quota_reserve=max(reserves, default=None),
            wait_for_quota=own.wait_for_quota or asked.wait_for_quota,
        )

    def _admitted_settings(self, chosen: Mapping[str, Any]) -> Settings:
        own = self.settings
        if providers.runs_locally(own) and chosen.get("model", own.model) != own.model:
            raise FabricaError("A local model is a file or a download, which only the worker chooses. Drop --model.")
        for key, known in (("reasoning_effort", EFFORTS), ("verbosity", VERBOSITIES)):
            if key in chosen and chosen[key] not in known:
                raise FabricaError(f"It does not know the {key.replace('_', ' ')} {chosen[key]!r}.")
        sources = {**own.sources, "model": "--model"} if "model" in chosen else own.sources
        return replace(own, **chosen, sources=sources)

    def _instructions(self) -> str:
        spec = self.spec
        if not (spec.skills or spec.resources):
            return spec.instructions
        from fabrica.skills.selection import skill_context

        roots = [Path(root) for root in spec.skill_roots]
        context, _ = skill_context(spec.skills, spec.resources, roots, settings=self.settings)
        return f"{spec.instructions}\n\n{context}".strip()

    def _agent(self) -> Agent[Any]:
        return build_agent(self.spec, self.settings, mcp_tools=[self.shared_mcp] if self.shared_mcp else None)

    def _check_quota_options(self) -> None:
        """Refuse them before any row starts, if the provider cannot read its quota."""
        guards_quota = self.spec.quota_reserve is not None or self.spec.wait_for_quota
        if guards_quota and (refusal := providers.quota_refusal(self.settings)):
            raise ConfigurationError(refusal)

    def _manifest(self) -> Any:
        from fabrica.fabric import find_fabric_agent

        package, _, name = self.fabric_agents[0].rpartition("/")
        return find_fabric_agent(name, package or None)

    def _fabric_answerer(self) -> Answerer:
        from fabrica.fabric import compose_fabric_agent

        spec = self.spec
        agent = compose_fabric_agent(
            self._manifest(),
            "native",
            settings=self.settings,
            allow_tools=self.allow_tools,
            workspace=spec.workspace,
            mcp_config=spec.mcp_config,
            timeout=spec.timeout,
        )
        quota = QuotaGuard(spec.quota_reserve, wait=spec.wait_for_quota)

        async def answer(inputs: Prompt) -> RunResult[str]:
            if not isinstance(inputs, str):
                raise InputError("A fabric agent takes no attachments.")
            with RunContext(parent=RunContext.current(), guard=quota.guard, project=spec.workspace).as_parent():
                return await agent.run(json.loads(inputs))

        return answer
