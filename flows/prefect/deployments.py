"""Each project's own deployments, on a server that several projects may share.

A deployment belongs to the folder that its flows run in. The first project to deploy a name keeps it, and
another gets that name with its own suffix, as in `train-adapt/default-photos-1a2b3c`.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from acp_retrieval.errors import UserError
from acp_retrieval.flows.prefect.names import ENTRYPOINTS
from acp_retrieval.flows.prefect.server import is_local

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.responses import DeploymentResponse

PREFECT_FILE = "prefect.yaml"
POOL = "local"


@dataclass(frozen=True)
class ProjectFile:
    path: Path  # for `prefect deploy --all --prefect-file`
    queues: set[str]  # of POOL, where its deployments' runs will wait


@contextmanager
def project_file(client: SyncPrefectClient, folder: Path) -> Iterator[ProjectFile]:
    """Yield a copy of the folder's prefect.yaml that takes over no other project's deployment.

    The folder's present schedules are deleted, because Prefect keeps one that has left the file.
    """
    content, queues, ours = _read(folder / PREFECT_FILE), set(), set()
    deployed = {flow: deployments_of(client, flow) for flow in ENTRYPOINTS.values()}
    for entry in content["deployments"]:
        pool = entry.get("work_pool") or {}
        if flow := ENTRYPOINTS.get(entry.get("entrypoint")):
            entry["name"] = _name_for(folder, str(entry.get("name")), deployed[flow], client)
            ours.add((flow, entry["name"]))
            if pool.get("name") == POOL:  # so that its runs do not go to another project's `acp up`
                pool["work_queue_name"] = pool.get("work_queue_name") or _suffix(folder)
        if pool.get("name") == POOL:
            queues.add(pool.get("work_queue_name") or "default")
    for flow, deployments in deployed.items():
        for each in deployments:
            if folder_of(each) == folder or (flow, each.name) in ours:
                for schedule in each.schedules:
                    client.delete_deployment_schedule(each.id, schedule.id)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, PREFECT_FILE).write_text(yaml.safe_dump(content))
        yield ProjectFile(Path(scratch, PREFECT_FILE), queues)


def name_to_run(client: SyncPrefectClient, flow: str, name: str, folder: Path) -> str:
    """The deployment that `name` means when it is typed in `folder`."""
    deployed = {each.name: folder_of(each) for each in deployments_of(client, flow)}
    if (own := f"{name}-{_suffix(folder)}") in deployed:
        return own
    owner = deployed.get(name)
    if _is_project(folder) and owner not in (None, folder) and _is_project(owner):
        raise UserError(
            f"{flow}/{name} runs the project in {owner}, and this one is not deployed yet. "
            "Type `acp up` in this folder first."
        )
    return name


def deployments_of(client: SyncPrefectClient, flow: str) -> list[DeploymentResponse]:
    from prefect.client.schemas.filters import FlowFilter

    named, found = FlowFilter.model_validate({"name": {"any_": [flow]}}), list[Any]()
    while page := client.read_deployments(flow_filter=named, offset=len(found)):
        found += page
    return found


def folder_of(deployment: DeploymentResponse) -> Path | None:
    """The folder that its flows run in. None if it fetches its code instead."""
    for step in deployment.pull_steps or ():
        for action, options in step.items():
            if action.endswith("set_working_directory"):
                return Path(os.path.realpath(options["directory"]))
    return None


def _name_for(folder: Path, name: str, deployed: list[DeploymentResponse], client: SyncPrefectClient) -> str:
    owners, own = {each.name: folder_of(each) for each in deployed}, f"{name}-{_suffix(folder)}"
    owner = owners.get(name)
    # On this machine, a project that is no longer there has been moved or deleted.
    is_free = owner in (None, folder) or (is_local(str(client.api_url)) and not _is_project(owner))
    return name if is_free and own not in owners else own


def _is_project(folder: Path | None) -> bool:
    return folder is not None and (folder / PREFECT_FILE).exists()


def _suffix(folder: Path) -> str:
    words = re.findall(r"[a-z\d]+", folder.name.lower())
    return "-".join([*words[:3], hashlib.sha256(os.fsencode(folder)).hexdigest()[:6]])


def _read(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"There is no {PREFECT_FILE} in this folder. Run `acp init` to write one.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    entries = content.get("deployments") if isinstance(content, dict) else None
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get("work_pool") or {}, dict) for entry in entries
    ):
        raise UserError(
            f"{path} has no valid list of `deployments`. Remove it, and `acp init` writes another."
        )
    return content
