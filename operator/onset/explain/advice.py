"""The next step for each reason that a status can give.

A command between backticks is made to reach the user's namespace. {ref} is the object itself, as kind/name.
"""

import re
import shlex
from collections.abc import Mapping

from onset.api.reasons import Reason
from onset.explain.target import Target

_EDIT = "Mend the fields named above and apply it again. `onset validate FILE` finds such mistakes without a cluster"
_RESUME = "Resume it: `onset resume {ref}`"
_AGAIN = "`onset rerun {name}`"
_LOGS = f"Read its log: `onset logs {{ref}}`. Once that is mended: {_AGAIN}"
_PODS = "`kubectl describe pods -l onset.dev/run={name}`"
_POLL = "To look again at once: `onset poll {ref}`"
_RESTART = f"A Job keeps the template that it began with, so after an edit: `onset stop {{name}} --wait`, then {_AGAIN}"
_IMAGE = f"Check the image's name and tag in Pipeline {{pipeline}}, and its imagePullSecrets. {_RESTART}"
_NOTHING = "Nothing to do"
_POLICY = "A quota or an admission policy is in the way; change it as the message says. Onset keeps trying"
_ADDRESS = f"Check the address in the Connection, and that the server is up. {_POLL}"
_NEW_LEDGER = "Restore it from a backup. Or start again with an empty memory: `onset reset {ref}`"
_SENSOR = "`kubectl describe pods -l onset.dev/sensor={connection}`"

# By reason, or by Kind/Reason where kinds differ.
ADVICE: Mapping[str, str] = {
    # Any kind.
    "InvalidSpec": _EDIT,
    "Suspended": _RESUME,
    # Pipelines.
    "Valid": "To run it now: `onset run {name}`",
    "Warning": "It can run, but heed the warning: a pod that breaks Pod Security, for one, will be refused",
    "TemplateRejected": "Mend spec.jobTemplate as the API server says, and apply it again. Its Runs wait meanwhile",
    # Triggers.
    "PipelineNotFound": "Apply Pipeline {pipeline}, or correct spec.pipeline. Nothing is lost meanwhile",
    "PipelineInvalid": "Mend Pipeline {pipeline}; see `onset why pipeline/{pipeline}`",
    "ParameterMismatch": "Make this spec.parameters agree with what Pipeline {pipeline} declares, in either of them",
    "QueueFull": "Events wait and none is lost. To catch up, free Pipeline {pipeline}'s places or raise maxActive",
    "RunRefused": _POLICY,
    "LedgerRefused": _POLICY,
    "LedgerLost": _NEW_LEDGER,
    "LedgerUnreadable": f"If a newer release of Onset wrote it, upgrade again. If it is damaged: {_NEW_LEDGER}",
    "LedgerFull": "Deliver the missing partners, or set join.within so that sets that never complete are dropped",
    "Renaming": "Delete the old trigger. To start with an empty memory instead, remove the annotation renamed-from",
    "Restoring": "Wait until the restore has finished. Nothing is lost meanwhile",
    "OverduePipelineUnusable": "Apply or mend the Pipeline in spec.overdue.pipeline. The trigger fires meanwhile",
    "Overdue": "See to what is missing. The warning ends when one of the trigger's Runs succeeds",
    "NotStarted": "Wait for it, or change spec.start",
    "Ended": "To go on, move or remove spec.end",
    "Schedule/Ended": "To go on, change its times or spec.end. To run it now: `onset run --trigger {ref}`",
    "Scheduled": "It isn't due yet. To run it now: `onset run --trigger {ref}`",
    "UpstreamNotFound": "Apply that Pipeline, or correct spec.upstreams",
    "Cycle": "Remove one link of the cycle. `onset graph` shows them all",
    "Joining": "Wait for the rest of the set. To make the Run from Runs that exist: `onset run --trigger {ref}`",
    "FileTrigger/Joining": (
        "Deliver what is missing, under a name that gives the same join.key. To make the Run from files that are "
        "there: `onset run --trigger {ref} --file PATH --file PATH`"
    ),
    "Watching": "To fire it for the newest upstream Run: `onset run --trigger {ref}`",
    "FileTrigger/Watching": (
        "Only a new or changed file fires. To look now: `onset poll {ref}`. To process a file that is there: "
        "`onset run --trigger {ref} --file PATH`"
    ),
    "Settling": (
        "It fires after the files stop changing and, under match: All, every source has been listed again. If files "
        "arrive whole, shorten the source's settle"
    ),
    "NoMatch": f"Compare the path with a file that you expect: case counts, and only ** crosses a /. {_POLL}",
    "FileTrigger/TimedOut": "Wake it: `onset poll {ref}`. To keep it awake, raise or remove spec.poll.timeout",
    "ListingTimedOut": f"The store answers too slowly. Check it, or narrow the source's path. {_POLL}",
    "ConnectionNotFound": "Apply that Connection, or correct the source's connection",
    "ConnectionInvalid": "Mend the Connection; see `onset why connection/{connection}`",
    # Connections, and their sensors.
    "Idle": "It is tried once a FileTrigger that isn't suspended names it",
    "Polling": _NOTHING,
    "Resting": "To poll now: `onset poll {ref}`",
    "SensorStarting": f"Give it a minute. If this lasts: {_SENSOR}",
    "SensorNotRunning": f"Mend what keeps the pod from running, perhaps in the Connection's spec.sensor: {_SENSOR}",
    "SensorRefused": "Change the quota or policy, or the Connection's spec.sensor, as the message says",
    "LoginRejected": (
        "Correct the credentials in {secret}, which the sensor notices by itself. If the account was mended on the "
        "server instead: `onset poll {ref}`"
    ),
    "SecretInvalid": "Create or complete {secret} in this namespace, with the keys named above",
    "UnknownHostKey": (
        "Confirm the fingerprint with whoever runs the server, then add it to spec.sftp.hostKeys of Connection "
        "{connection}. No credentials were sent"
    ),
    "NoIdentity": "Bind the Connection's ServiceAccount to a cloud role, or give it a secretName instead",
    "AccessDenied": f"Have the account allowed to list and read that path, or correct the source's path. {_POLL}",
    "NoSuchBucket": "Create the bucket, or correct spec.s3.bucket and endpoint in Connection {connection}",
    "WrongRegion": "Set spec.s3.region in Connection {connection} to the bucket's",
    "ClockSkew": "Have the clock of the node, or of the store, set right",
    "Unreachable": f"Check the Connection's address, the server, and any NetworkPolicy or proxy on the way. {_POLL}",
    "TimedOut": f"Check the server, and any firewall on the way; or narrow the source's path. {_POLL}",
    "ConnectionLost": f"Polling goes on. If this lasts, check the server's log and its limit on connections. {_POLL}",
    "Closed": f"The sensor was stopping, and the next poll starts afresh. {_POLL}",
    "ServerError": f"The fault is the server's, and polling goes on. {_POLL}",
    "BadAddress": _ADDRESS,
    "BadResponse": _ADDRESS,
    "BadRedirect": "Give Connection {connection} the address that the redirects end at",
    "HandshakeFailed": "Check the port and protocol in Connection {connection}, and that the server isn't too old",
    "UntrustedCertificate": "Put the certificate of the server's authority under ca.crt in {secret}",
    "HeaderMissing": "Set the source's compare to Auto, which needs no header",
    "BodyTooLarge": "Set the source's compare to ETag or LastModified, which need no download",
    "ReadFailed": f"Check the file system behind the Connection. {_POLL}",
    "TooManyFiles": "Narrow the source's path, or move old files away",
    "InternalError": "Report this fault in Onset, with the log: `kubectl logs -l onset.dev/sensor={connection}`",
    # Runs that wait.
    "Queued": "Wait, stop the Run that holds the place, or raise maxActive in Pipeline {pipeline}",
    "Replacing": "It starts once those pods have ended, which takes up to their terminationGracePeriodSeconds",
    "PipelineSuspended": "Resume the Pipeline: `onset resume pipeline/{pipeline}`",
    "Run/PipelineNotFound": "Apply Pipeline {pipeline}, or give the Run up: `onset stop {name}`",
    "Run/ConnectionNotFound": "Apply or mend that Connection, and the Run starts",
    "Run/LoginRejected": f"Mend the Connection's login. A waiting Run then starts; a failed one needs {_AGAIN}",
    "Run/ParameterMismatch": "Make its trigger's spec.parameters agree with Pipeline {pipeline}, and the Run goes on",
    "TriggerNotFound": "Apply or fix that FileTrigger, or give the Run up: `onset stop {name}`",
    "Moving": "Wait. After a restart of the operator this takes up to two minutes",
    "JobRefused": _POLICY,
    "JobNameTaken": "If the Run waits, the old Job is on its way out. If it has failed: `onset rerun {name}`",
    # Runs that have a Job.
    "Started": "To follow it: `onset logs -f {ref}`. To end it: `onset stop {name}`",
    "Redelivered": "To follow it: `onset logs -f {ref}`",
    "Stopping": "Its pods have until their terminationGracePeriodSeconds to end",
    "AwaitingManager": "Check that this controller is running, or remove managedBy from the Pipeline's jobTemplate",
    "JobSuspended": "Ask the queueing system that holds the Job, or remove suspend from the Pipeline's jobTemplate",
    "PodStuck": f"Its node may be dead. Once you are sure, delete the Node or force-delete the pod. See: {_PODS}",
    "PodPending": f"A large image or a new node takes a while. See: {_PODS}",
    "NoPod": "See the Job's Events: `kubectl describe jobs -l onset.dev/run={name}`",
    "PodRefused": f"Change the policy, or Pipeline {{pipeline}}'s jobTemplate, as the message says. {_RESTART}",
    "Unschedulable": f"Add a node that fits, or change the pod's requests, nodeSelector or tolerations. {_RESTART}",
    "SchedulingGated": "Ask whoever put schedulingGates on the pod to lift them",
    "ImagePullBackOff": _IMAGE,
    "ErrImagePull": _IMAGE,
    "ErrImageNeverPull": _IMAGE,
    "InvalidImageName": _IMAGE,
    "CreateContainerConfigError": f"Create the Secret or ConfigMap that it names, or mend the template. {_RESTART}",
    "CrashLoopBackOff": "Read its log: `onset logs {ref}`",
    "FailedMount": "Create or mend the volume, Secret or ConfigMap that it names, and the pod starts",
    "FailedAttachVolume": f"The volume may be in use on another node. See: {_PODS}",
    "FailedCreatePodSandBox": f"The node's network or runtime is at fault. See: {_PODS}",
    "FailedCreate": _POLICY,
    # Runs that have ended.
    "Completed": "To read its log: `onset logs {ref}`",
    "Stopped": f"To run it after all: {_AGAIN}",
    "Replaced": f"concurrencyPolicy: Queue would let each Run finish. To run it after all: {_AGAIN}",
    "JobDeleted": f"Something removed its Job, so the work may be half done. To run it again: {_AGAIN}",
    "Busy": f"concurrencyPolicy: Queue would let it wait instead. To run it after all: {_AGAIN}",
    "Superseded": f"catchUp: All in the Schedule would keep every time. To run it after all: {_AGAIN}",
    "StartingDeadline": f"Raise or remove the Schedule's startingDeadline. To run it after all: {_AGAIN}",
    "Moved": "Nothing to do: its successor does the work",
    "Restored": f"If its work was not done: {_AGAIN}. To close it as an open failure: `onset dismiss {{name}}`",
    "MissingValue": f"Fix the trigger's parameters, or add -p NAME=VALUE, and run: {_AGAIN}",
    "FileChanged": "A newer version fires by itself. To use what is there now: {anew}",
    "FileNotCovered": "A Run may reach only the files that its FileTrigger's sources cover. Check the trigger",
    "InvalidParameters": "Start a new Run with what the Pipeline declares: `onset run {pipeline} -p NAME=VALUE`",
    "Run/InvalidSpec": "A Run can't be edited, so make a new one: `onset run {pipeline}`",
    "EventTooLarge": "Hand the files to several Runs",
    "JobInvalid": f"Mend Pipeline {{pipeline}}'s jobTemplate as the API server says, then: {_AGAIN}",
    "DownloadFailed": f"See to the Connection as the message says, then: {_AGAIN}",
    "StartTimeout": f"Mend what kept the pod from starting, or raise the Pipeline's startTimeout, then: {_AGAIN}",
    "Timeout": f"See how far it came: `onset logs {{ref}}`. Raise the Pipeline's timeout if need be, then: {_AGAIN}",
    "Evicted": f"With redeliver: true in the Pipeline, such a pod runs again by itself. For now: {_AGAIN}",
    "PodDeleted": f"Someone deleted its pod. To run it again: {_AGAIN}",
    "OOMKilled": f"Raise the container's memory limit in Pipeline {{pipeline}}, then: {_AGAIN}",
    "StartError": f"Check the container's command in Pipeline {{pipeline}}, then: {_AGAIN}",
    "Error": _LOGS,
    "BackoffLimitExceeded": _LOGS,
    "PodFailurePolicy": _LOGS,
}

# Kubernetes gives one reason for many refusals, and only its message tells them apart.
_REFUSALS = ("PodRefused", "JobRefused", "RunRefused", "LedgerRefused", "SensorRefused", "SensorNotRunning")
_BY_MESSAGE = {
    "exceeded quota": "Free or raise the quota, and it goes on by itself: `kubectl describe resourcequota`",
    "failed quota": "The namespace's quota needs requests and limits on each container: set them, or add a LimitRange",
    "violates PodSecurity": "Give the pod the securityContext that the message asks for",
    "error looking up service account": "Create that ServiceAccount, or correct serviceAccountName",
}
# For a reason that Kubernetes has newly made up.
_OTHERWISE = {"Run": f"See its pods: {_PODS}"}
_LAST_RESORT = "See its Events: `kubectl describe {qualified}`"


def advice_for(kind: str, reason: str, message: str, names: Mapping[str, str], target: Target) -> str:
    """`names` fill the gaps in the text."""
    text = ADVICE.get(f"{kind}/{reason}") or ADVICE.get(reason) or _OTHERWISE.get(kind, _LAST_RESORT)
    if reason in _REFUSALS and (clue := next((each for each in _BY_MESSAGE if each in message), None)):
        needs_new_job = reason == Reason.POD_REFUSED and clue != "exceeded quota"
        text = _BY_MESSAGE[clue] + (f". {_RESTART}" if needs_new_job else "")
    return with_commands(text, names, target)


def with_commands(text: str, names: Mapping[str, str], target: Target) -> str:
    def command(match: re.Match[str]) -> str:
        program, *words = shlex.split(match[1].format_map(names))
        return f"`{target.onset(*words) if program == 'onset' else target.kubectl(*words)}`"

    return re.sub(r"`([^`]+)`|\{(\w+)\}", lambda match: command(match) if match[1] else names[match[2]], text) + "."
