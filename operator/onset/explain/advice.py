"""The next step for each reason that a status can give.

Onset adds the user's namespace to each command between backticks. {ref} is the object itself, as kind/name.
"""

import re
import shlex
from collections.abc import Mapping

from onset.api.reasons import Reason
from onset.explain.target import Target
from onset.rules.runs.admission import AWAITS_ACCOUNT

_EDIT = "Fix the fields named above and apply it again. `onset validate FILE` finds such mistakes without a cluster"
_RESUME = "Resume it: `onset resume {ref}`"
_AGAIN = "`onset rerun {name}`"
_LOGS = f"Read its log: `onset logs {{ref}}`. After you fix the cause: {_AGAIN}"
_PODS = "`kubectl describe pods -l onset.dev/run={name}`"
_POLL = "To poll now: `onset poll {ref}`"
_RESTART = f"An edit doesn't change a Job that exists. After you edit, run `onset stop {{name}} --wait`, then {_AGAIN}"
_IMAGE = f"Check the image's name and tag in Pipeline {{pipeline}}, and its imagePullSecrets. {_RESTART}"
_NOTHING = "Nothing to do"
_NO_ACCOUNT = "Create that ServiceAccount, or correct serviceAccountName"
_POLICY = "A quota or an admission policy blocks it. Change that as the message says. Onset keeps trying"
_ADDRESS = f"Check the address in the Connection, and that the server is up. {_POLL}"
_NEW_LEDGER = (
    "Restore it from a backup. Or start again with an empty memory, which dismisses its open failures, stops its "
    "waiting Runs and, with existingFiles: Process, runs every file again: `onset reset {ref}`"
)
_STUCK_SET = "To run a set as it is: `onset release {ref}`. To drop it: `onset dismiss {ref}`. --key picks one set"
_GIVE_UP = "Or, to give up this Run's work: `onset stop {name}`"
_LET_GO = "To let it start without waiting: `kubectl annotate orun {name} onset.dev/wait-for-`"
_SENSOR = "`kubectl describe pods -l onset.dev/sensor={connection}`"
_RECEIVER = "`kubectl describe pods -l onset.dev/receiver`"

# By reason, or by Kind/Reason where kinds differ.
ADVICE: Mapping[str, str] = {
    # Any kind.
    "InvalidSpec": _EDIT,
    "Suspended": _RESUME,
    # Pipelines.
    "Valid": "To run it now: `onset run {name}{required}`",
    "Warning": "It can run, but read the warning. For example, Kubernetes will refuse a pod that breaks Pod Security",
    "TemplateRejected": "Fix spec.jobTemplate as the API server says, and apply it again. Its Runs wait until then",
    "PoolNotFound": "Apply Pool {pool}, or correct spec.pool in Pipeline {pipeline}. No event is lost until then",
    "PoolInvalid": "Fix Pool {pool}; see `onset why pool/{pool}`",
    # Pools.
    "Open": _NOTHING,
    "Full": "Wait, stop a Run that holds a slot, or raise the Pool's maxActive",
    "Pool/Closed": "Wait until it opens. To open it sooner, change spec.closed",
    # Triggers.
    "PipelineNotFound": "Apply Pipeline {pipeline}, or correct spec.pipeline. No event is lost until then",
    "PipelineInvalid": "Fix Pipeline {pipeline}; see `onset why pipeline/{pipeline}`",
    "ParameterMismatch": (
        "Edit this trigger's parameters or overdue.where, or the parameters of Pipeline {pipeline}, so that they match"
    ),
    "QueueFull": "Events wait, and none is lost. To catch up, free slots in Pipeline {pipeline} or raise its maxActive",
    "TooManyFailures": "Fix the cause, and then: `onset rerun --failed {pipeline}`. No event is lost until then",
    "RunRefused": _POLICY,
    "LedgerRefused": _POLICY,
    "LedgerLost": _NEW_LEDGER,
    "LedgerUnreadable": f"If a newer release of Onset wrote it, upgrade again. If it is damaged: {_NEW_LEDGER}",
    "LedgerFull": "Deliver what the incomplete sets are missing, or set join.within to drop sets that never complete",
    "Renaming": "Delete the old trigger. To start with an empty memory instead, remove the annotation renamed-from",
    "Restoring": "Wait until the restore has finished. No event is lost until then",
    "OverduePipelineUnusable": "Apply or fix the Pipeline in spec.overdue.pipeline. The trigger still fires until then",
    "Overdue": "Check what is missing, and why. The warning ends when the missing work succeeds",
    "NotStarted": "Wait until spec.start, or change it",
    "Ended": "To keep it running, move or remove spec.end",
    "Schedule/Ended": "To keep it running, change its times or spec.end. To run it now: `onset run --trigger {ref}`",
    "Scheduled": "It isn't due yet. To run it now: `onset run --trigger {ref}`",
    "UpstreamNotFound": "Apply that upstream, or correct its name and namespace in the trigger",
    "TooManyComparisons": "In where, compare the same names as another trigger that waits for that upstream",
    "Cycle": "Remove one link of the cycle. `onset graph` shows those in this namespace",
    "Joining": f"Wait for the other upstreams, or run them. {_STUCK_SET}",
    "FileTrigger/Joining": f"Deliver the missing files, with names that give the same join.key. {_STUCK_SET}",
    "Watching": (
        "It fires when an upstream Run ends. To fire it for one that has ended: "
        "`onset run --trigger {ref} --upstream RUN`"
    ),
    "FileTrigger/Watching": (
        "Only a new or changed file starts a Run. To poll now: `onset poll {ref}`. To process an existing file: "
        "`onset run --trigger {ref}{files}`"
    ),
    "Settling": (
        "It fires after the files stop changing. With match: All, it also waits until every source is listed again. "
        "If your files are complete when they appear, shorten the source's settle"
    ),
    "Batching": "Wait for the batch to end. To run it now: `onset release {ref}`",
    "AwaitingMarker": (
        "Wait for the marker. If it came before these files, send it again, or run: "
        "`onset run --trigger {ref} --file MARKER`"
    ),
    "AfterSuccessFailed": (
        "Fix what the message says. Onset tries again at least every 15 minutes. To leave a Run's files where they "
        "are: `onset dismiss RUN`"
    ),
    "NoMatch": (
        f"Compare the path with a file that you expect. Paths are case-sensitive, and only ** matches a /. {_POLL}"
    ),
    "FileTrigger/TimedOut": (
        "To start polling again: `onset poll {ref}`. To keep it polling, raise or remove spec.poll.timeout"
    ),
    "ListingTimedOut": f"The store answers too slowly. Check it, or narrow the source's path. {_POLL}",
    "ConnectionNotFound": "Apply that Connection, or correct the source's connection",
    "ConnectionInvalid": "Fix the Connection; see `onset why connection/{connection}`",
    # WebhookTriggers.
    "WebhookTrigger/Watching": (
        "If a call started no Run, its answer says why. So does the receiver's log: "
        "`kubectl logs -l onset.dev/receiver --tail 20`"
    ),
    "WebhookTrigger/SecretInvalid": (
        "Create or correct that Secret in this namespace. The receiver notices within about a minute"
    ),
    "WebhookTrigger/LedgerFull": "Resume the trigger, or fix what keeps Pipeline {pipeline} from running its Runs",
    "ReceiverStarting": f"Wait a minute. If the receiver still hasn't started: {_RECEIVER}",
    "ReceiverNotRunning": f"Find out why its pods aren't running: {_RECEIVER}",
    "TooManyWebhooks": "Delete a WebhookTrigger that you don't need, or move this one to another namespace",
    # Connections, and their sensors.
    "Idle": "Onset connects only after a FileTrigger that isn't suspended uses this Connection",
    "Polling": _NOTHING,
    "Resting": "To poll now: `onset poll {ref}`",
    "SensorStarting": f"Wait a minute. If the sensor still hasn't started: {_SENSOR}",
    "SensorNotRunning": (
        f"Find out why the pod isn't running: {_SENSOR}. You may need to change the Connection's spec.sensor"
    ),
    "SensorRefused": "Change the quota or policy, or the Connection's spec.sensor, as the message says",
    "LoginRejected": (
        "Correct the credentials in {secret}. The sensor notices the change by itself. "
        "If you fixed the account on the server instead: `onset poll {ref}`"
    ),
    "SecretInvalid": "Create or complete {secret} in this namespace, with the keys named above",
    "UnknownHostKey": (
        "Confirm the fingerprint with whoever runs the server, then add it to spec.sftp.hostKeys of Connection "
        "{connection}. No credentials were sent"
    ),
    "NoIdentity": (
        "If this keeps happening, check that the Connection's ServiceAccount is bound to a cloud role, "
        "or give it a secretName instead"
    ),
    "AccessDenied": f"Allow the account to list and read that path, or correct the source's path. {_POLL}",
    "NoSuchBucket": "Create the bucket or container, or correct its name and endpoint in Connection {connection}",
    "WrongRegion": "Set spec.s3.region in Connection {connection} to the bucket's region",
    "ClockSkew": "Correct the clock of the node or of the store",
    "Unreachable": f"Check the Connection's address, the server, and any NetworkPolicy or proxy on the way. {_POLL}",
    "TimedOut": f"Check the server, and any firewall on the way; or narrow the source's path. {_POLL}",
    "ConnectionLost": (
        f"Polling continues. If this keeps happening, check the server's log and its connection limit. {_POLL}"
    ),
    "Closed": f"The sensor was stopping. The next poll connects again. {_POLL}",
    "ServerError": f"The server has a problem. Polling continues. {_POLL}",
    "BadAddress": _ADDRESS,
    "BadResponse": _ADDRESS,
    "BadRedirect": "Set the URL in Connection {connection} to the final address of the redirects",
    "UnexpectedPage": f"Renew the credentials in {{secret}}, or correct the source's path. {_POLL}",
    "HandshakeFailed": "Check the port and protocol in Connection {connection}, and that the server isn't too old",
    "UntrustedCertificate": (
        "If the CA is unknown, put its certificate in {secret}, under the key ca.crt. "
        "If the server's certificate has expired or is for another name, replace it or correct the address"
    ),
    "HeaderMissing": "Set the source's compare to Auto, which needs no header",
    "BodyTooLarge": "Set the source's compare to ETag or LastModified, which need no download",
    "ReadFailed": f"Check the file system behind the Connection. {_POLL}",
    "TooManyFiles": "Narrow the source's path, or move old files away",
    "InternalError": "Report this bug in Onset, with the log: `kubectl logs -l onset.dev/sensor={connection}`",
    # Runs that wait.
    "Queued": "Wait, stop the Run that holds the slot, or raise maxActive in Pipeline {pipeline}",
    "AwaitingUpstream": f"It starts as soon as that work has succeeded. {_LET_GO}",
    "AwaitingKey": "Wait, or stop the Runs before it that have its key",
    "PoolFull": "Wait, stop a Run that holds a slot, or raise maxActive in Pool {pool}",
    "PoolClosed": "Wait until Pool {pool} opens. To open it sooner, change its spec.closed",
    "PoolSuspended": "Resume the Pool: `onset resume pool/{pool}`",
    "Replacing": "It starts after those pods end. That can take as long as their terminationGracePeriodSeconds",
    "PipelineSuspended": "Resume the Pipeline: `onset resume pipeline/{pipeline}`",
    "Run/PipelineNotFound": f"Apply Pipeline {{pipeline}}. {_GIVE_UP}",
    "Run/ConnectionNotFound": "Apply or fix that Connection. The Run then starts",
    "Run/LoginRejected": f"Fix the Connection's login. A waiting Run then starts. A failed Run needs {_AGAIN}",
    "Run/ParameterMismatch": "Make its trigger's spec.parameters match Pipeline {pipeline}. The Run then continues",
    "TriggerNotFound": f"Apply or fix {{trigger}}. {_GIVE_UP}",
    "Reserved": "Wait. A Schedule makes its Run early when many Schedules are due in the same second",
    "Moving": "Wait. After a restart of the operator this takes up to two minutes",
    "JobRefused": _POLICY,
    "JobNameTaken": f"If the Run is waiting, the old Job is still being deleted. If the Run has failed: {_AGAIN}",
    # Runs that have a Job.
    "Started": "To follow it: `onset logs -f {ref}`. To stop it: `onset stop {name}`",
    "Redelivered": "To follow it: `onset logs -f {ref}`",
    "Stopping": "Wait. Its pods can take as long as their terminationGracePeriodSeconds to end",
    "AwaitingManager": "Check that this controller is running, or remove managedBy from the Pipeline's jobTemplate",
    "JobSuspended": "Ask the queueing system that holds the Job, or remove suspend from the Pipeline's jobTemplate",
    "PodStuck": f"Its node may be dead. If you are sure of that, delete the Node or force-delete the pod. See: {_PODS}",
    "PodPending": f"Pulling a large image or starting a new node takes time. See: {_PODS}",
    "NoPod": "See the Job's Events: `kubectl describe jobs -l onset.dev/run={name}`",
    "PodRefused": f"Change the policy, or Pipeline {{pipeline}}'s jobTemplate, as the message says. {_RESTART}",
    "Unschedulable": f"Add a node that fits, or change the pod's requests, nodeSelector or tolerations. {_RESTART}",
    "SchedulingGated": "Ask whoever put schedulingGates on the pod to remove them",
    "ImagePullBackOff": _IMAGE,
    "ErrImagePull": _IMAGE,
    "ErrImageNeverPull": _IMAGE,
    "InvalidImageName": _IMAGE,
    "CreateContainerConfigError": f"Create the Secret or ConfigMap that it names, or fix the template. {_RESTART}",
    "CrashLoopBackOff": "Read its log: `onset logs {ref}`",
    "FailedMount": "Create or fix the volume, Secret or ConfigMap that the message names. The pod then starts",
    "FailedAttachVolume": f"The volume may be in use on another node. See: {_PODS}",
    "FailedCreatePodSandBox": f"The node's network or container runtime has a problem. See: {_PODS}",
    "FailedCreate": _POLICY,
    # Runs that have ended.
    "Completed": "To read its log: `onset logs {ref}`",
    "Stopped": f"To run it anyway: {_AGAIN}",
    "Replaced": f"concurrencyPolicy: Queue would let each Run finish. To run it anyway: {_AGAIN}",
    "JobDeleted": f"Its Job was deleted, so the work may be half done. To run it again: {_AGAIN}",
    "Busy": f"concurrencyPolicy: Queue would let it wait instead. To run it anyway: {_AGAIN}",
    "Superseded": f"catchUp: All in the Schedule would run every missed time. To run it anyway: {_AGAIN}",
    "StartingDeadline": f"Raise or remove the Schedule's startingDeadline. To run it anyway: {_AGAIN}",
    "WaitTimeout": (
        f"To wait for that work again: {_AGAIN}. To run without it: `onset rerun {{name}} --no-wait-for`. "
        "If it often comes this late, raise the trigger's waitFor.timeout"
    ),
    "Moved": "Nothing to do. The Run that took over its event does the work",
    "Restored": (
        f"The list of Runs also has its real outcome, if that was recorded. If its work was not done: {_AGAIN}. "
        "To close it as an open failure: `onset dismiss {name}`"
    ),
    "MissingValue": f"Fix the trigger's parameters, or add -p NAME=VALUE, and run: {_AGAIN}",
    "FileChanged": "A rerun can't get that version of the file",
    "FileNotCovered": "A Run can use only files that match its FileTrigger's sources. Check the trigger",
    "InvalidParameters": "Run it again with valid parameters: `onset rerun {name} -p NAME=VALUE`",
    "Run/InvalidSpec": "A Run can't be edited, so correct the manifest and apply it under a new name",
    "EventTooLarge": "Split the files across several Runs",
    "JobInvalid": f"Fix Pipeline {{pipeline}}'s jobTemplate as the API server says, then: {_AGAIN}",
    "DownloadFailed": f"Fix the Connection as the message says, then: {_AGAIN}",
    "StartTimeout": f"Fix what kept the pod from starting, or raise the Pipeline's startTimeout, then: {_AGAIN}",
    "Timeout": f"See how far it got: `onset logs {{ref}}`. Raise the Pipeline's timeout if needed, then: {_AGAIN}",
    "Evicted": f"Set redeliver: true in the Pipeline to rerun evicted pods automatically. To rerun this one: {_AGAIN}",
    "PodDeleted": f"Someone deleted its pod. To run it again: {_AGAIN}",
    "OOMKilled": f"Raise the container's memory limit in Pipeline {{pipeline}}, then: {_AGAIN}",
    "StartError": f"Check the container's command in Pipeline {{pipeline}}, then: {_AGAIN}",
    "Error": _LOGS,
    "BackoffLimitExceeded": _LOGS,
    "PodFailurePolicy": _LOGS,
}

FOR_A_WAIT_WITHOUT_A_TRIGGER = f"Apply or fix {{trigger}}. {_LET_GO}. {_GIVE_UP}"
FOR_AN_ENDLESS_WAIT = (
    "Remove one link of the cycle. To wait for earlier work, such as yesterday's Run, give that entry of waitFor a "
    "where with an offset. `onset graph` shows the links in this namespace"
)

# Kubernetes gives one reason for many refusals, and only its message tells them apart.
_REFUSALS = (
    "PodRefused",
    "JobRefused",
    "RunRefused",
    "LedgerRefused",
    "SensorRefused",
    "SensorNotRunning",
    "ReceiverNotRunning",
)
_BY_MESSAGE = {
    "exceeded quota": "Free or raise the quota. Onset then continues by itself. See: `kubectl describe resourcequota`",
    "failed quota": "The namespace's quota needs requests and limits on each container: set them, or add a LimitRange",
    "violates PodSecurity": "Give the pod the securityContext that the message asks for",
    "error looking up service account": _NO_ACCOUNT,
    AWAITS_ACCOUNT: _NO_ACCOUNT,
}
# For a reason from Kubernetes that isn't listed above.
_OTHERWISE = {"Run": f"See its pods: {_PODS}"}
_LAST_RESORT = "See its Events: `kubectl describe {qualified}`"


def usual_advice(kind: str, reason: str, message: str) -> str:
    """The text with its placeholders. It doesn't consider the state of other objects."""
    if reason in _REFUSALS and (clue := next((part for part in _BY_MESSAGE if part in message), None)):
        needs_new_job = reason == Reason.POD_REFUSED and clue != "exceeded quota"
        return _BY_MESSAGE[clue] + (f". {_RESTART}" if needs_new_job else "")
    return ADVICE.get(f"{kind}/{reason}") or ADVICE.get(reason) or _OTHERWISE.get(kind, _LAST_RESORT)


def with_commands(text: str, names: Mapping[str, str], target: Target) -> str:
    def command(match: re.Match[str]) -> str:
        program, *words = shlex.split(match[1].format_map(names))
        return f"`{target.onset(*words) if program == 'onset' else target.kubectl(*words)}`"

    return re.sub(r"`([^`]+)`|\{(\w+)\}", lambda match: command(match) if match[1] else names[match[2]], text) + "."
