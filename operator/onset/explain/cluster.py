"""One namespace of the cluster. A request that fails gets a readable error."""

import asyncio
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onset.api import kinds
from onset.api.base import Json
from onset.api.kinds import Pipeline, Record, Run
from onset.api.labels import ROLE, RUN
from onset.api.resource import AnyKind, AnyResource, Kind, Nothing, Resource, SpecT, StatusT
from onset.explain.compact_failures import with_compact_failures
from onset.explain.errors import CommandError
from onset.explain.references import Reference, kind_names, reference_to
from onset.explain.snapshot import Evidence, Snapshot
from onset.explain.target import Target
from onset.kube.client import Client
from onset.kube.transport import ApiError, NotServed
from onset.text import did_you_mean, listed, quoted

NAMESPACE = Kind("v1", "Namespace", "namespaces", Nothing, Nothing)

# Other characters could change the meaning of the URL that the name goes into.
OBJECT_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


def only_one(reference: Reference, found: Sequence[AnyResource]) -> AnyResource:
    if len(found) > 1:
        raise CommandError(f"{quoted(reference.name)} is ambiguous: say {listed(map(reference_to, found), 'or')}")
    return found[0]


def _print_warning(message: str) -> None:
    sys.stderr.write(f"warning: {message}.\n")


@dataclass(frozen=True)
class Cluster:
    client: Client
    namespace: str
    target: Target
    warn: Callable[[str], None] = _print_warning
    """Is told of what can't be read, when the command goes on without it."""

    def moved_to(self, namespace: str) -> "Cluster":
        return replace(self, namespace=namespace, target=replace(self.target, namespace=namespace))

    async def all(
        self, kind: Kind[SpecT, StatusT], labels: str = "", fields: str = ""
    ) -> list[Resource[SpecT, StatusT]]:
        return [kind.read(body) for body in await self.bodies(kind, labels, fields)]

    async def bodies(self, kind: AnyKind, labels: str = "", fields: str = "", names_only: bool = False) -> list[Json]:
        pages = self.client.pages(kind, self.namespace, labels=labels, fields=fields, metadata_only=names_only)
        try:
            return [item async for page in pages for item in page["items"]]
        except NotServed as error:
            if kind in kinds.OWN_KINDS:
                raise NotServed(error.status, f"the cluster has no CRD for {kind.name}") from error
            raise

    async def names(self, kind: AnyKind) -> list[str]:
        return [body["metadata"]["name"] for body in await self.bodies(kind, names_only=True)]

    async def runs_of(self, pipeline: str) -> list[Run]:
        return [run for run in await self.all(kinds.RUN, fields=f"spec.pipeline={pipeline}") if run.readable]

    async def snapshot(self, *wanted: AnyKind) -> Snapshot:
        lists = await asyncio.gather(*map(self.members, wanted or kinds.USER_KINDS))
        seen = Snapshot(resource for members in lists for resource in members)
        # The pages are read last, because a Run is in its page before it is deleted.
        pages = [] if wanted else await self.failure_pages()
        return with_compact_failures(seen, pages, self.warn) if pages else seen

    async def members(self, kind: AnyKind) -> list[AnyResource]:
        """Pools can be done without, because the role or the CRDs may be those of an earlier release."""
        if kind is not kinds.POOL:
            return await self.all(kind)
        try:
            return await self.client.list(kind, self.namespace)
        except ApiError as error:
            if error.status == 403:
                self.warn("Your role can't read Pools, so they are missing")
            elif error.status != 404:
                raise
            return []

    async def failure_pages(self) -> list[Record]:
        try:
            return await self.client.list(kinds.RECORD, self.namespace, labels=ROLE)
        except ApiError as error:
            if error.status not in (403, 404):  # The role or the CRDs may be those of an earlier release.
                raise
            return []

    async def evidence(self) -> Evidence:
        async def marked(kind: AnyKind, names_only: bool = False) -> list[Json] | None:
            try:
                return await self.bodies(kind, ROLE, names_only=names_only)
            except ApiError as error:
                if error.status != 403:
                    raise
                return None

        whole: Sequence[AnyKind] = (kinds.JOB, kinds.LEDGER, kinds.REPORT)
        pods, *lists = await asyncio.gather(marked(kinds.POD, names_only=True), *map(marked, whole))
        jobs, ledgers, reports = (list(map(kind.read, found or ())) for kind, found in zip(whole, lists, strict=True))
        runs_with_pods = None if pods is None else {pod["metadata"]["labels"].get(RUN) for pod in pods}
        return Evidence(jobs, ledgers, reports, runs_with_pods)

    async def matches(self, reference: Reference) -> list[AnyResource]:
        """Every object that the reference may mean, in the order of its kinds. Raises CommandError if there is none."""
        candidates = reference.kinds if OBJECT_NAME.fullmatch(reference.name) else ()
        requests = (self.client.get(kind, self.namespace, reference.name) for kind in candidates)
        replies = await asyncio.gather(*requests, return_exceptions=True)
        answers = [each for each in replies if not isinstance(each, NotServed)]  # The CRDs may be an earlier release's.
        for answer in answers:
            # A role may cover only some of the kinds.
            if isinstance(answer, BaseException) and not (isinstance(answer, ApiError) and answer.status == 403):
                raise answer
        if found := [answer for answer in answers if isinstance(answer, Resource)]:
            return found
        refusal = next((answer for answer in answers if isinstance(answer, ApiError)), None)
        raise refusal or await self.not_found(reference)

    async def find(self, reference: Reference) -> AnyResource:
        return only_one(reference, await self.matches(reference))

    async def pipeline(self, name: str) -> Pipeline:
        return await self.find(Reference(name, [kinds.PIPELINE]))

    async def not_found(self, reference: Reference) -> CommandError:
        lists = await asyncio.gather(*map(self.names, reference.kinds))
        names = [name for names_of_kind in lists for name in names_of_kind]
        if not names:
            await self.check_namespace()
        what = "Onset object" if len(reference.kinds) == len(kinds.USER_KINDS) else kind_names(reference.kinds)
        hint = did_you_mean(reference.name, names)
        message = f"namespace {self.namespace} has no {what} named {quoted(reference.name)}"
        takes_a_run = list(reference.kinds) == [kinds.RUN] and OBJECT_NAME.fullmatch(reference.name)
        if takes_a_run and (runs := await self.runs_of(reference.name)):
            newest = listed((run.name for run in sorted(runs, key=lambda run: run.created, reverse=True)), most=3)
            return CommandError(message, f"That is a Pipeline. Name one of its Runs, newest first: {newest}")
        return CommandError(message + hint)

    async def check_namespace(self) -> None:
        try:
            if await self.client.get_json(NAMESPACE, "", self.namespace) is None:
                raise CommandError(f"namespace {self.namespace} doesn't exist")
        except ApiError as error:
            if not error.refused:
                raise
