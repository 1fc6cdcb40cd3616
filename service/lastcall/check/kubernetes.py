"""The pods of Kubernetes manifests."""

import re
from collections.abc import Callable, Iterator

from lastcall.check.dockerfile import Image
from lastcall.check.documents import Entry
from lastcall.check.findings import Finding, Value
from lastcall.check.launch import Launch
from lastcall.core.budget import Budget
from lastcall.core.durations import parse_duration
from lastcall.core.phases import Phase
from lastcall.core.platforms import DEFAULT_GRACE

_PERIOD = "terminationGracePeriodSeconds"


def objects_in(document: Entry) -> list[Entry]:
    members = [*document["items"]] if document["kind"].text.endswith("List") else [*document]
    return [each for each in members or [document] if each["kind"]]


def _launch(container: Entry, owner: Entry, objects: list[Entry]) -> Launch:
    def config_map(reference: Entry) -> Entry | None:
        for each in objects if reference else ():
            about = each["metadata"]
            # One that names no namespace goes to that of the deploy.
            apart = len({about["namespace"].text, owner["metadata"]["namespace"].text} - {""}) > 1
            named = (each["kind"].text, about["name"].text) == ("ConfigMap", reference["name"].text)
            if named and not apart:
                return each["data"]
        return None

    command, args = container["command"], container["args"]
    name = f"{container['name'].text} in {owner['kind'].text} {owner['metadata']['name'].text}"
    launch = Launch(name.strip(), (command or args or container).place, command.texts, args.texts)
    launch.signals = [container["lifecycle"]["stopSignal"].value]
    for source in container["envFrom"]:
        if data := config_map(source["configMapRef"]):
            launch.env |= {source["prefix"].text + k: v.value for k, v in data.mapping.items()}
        elif source["configMapRef"]:  # nobody keeps a grace in a Secret
            launch.env_is_whole = False
    for variable in container["env"]:
        value, reference = variable["value"].value, variable["valueFrom"]["configMapKeyRef"]
        if variable["valueFrom"]:
            data = config_map(reference)
            value = data[reference["key"].text].value if data else Value(None, variable.place)
        launch.env[variable["name"].text] = value
    return launch


def _pre_stop(container: Entry) -> float | None:
    """How long it takes, or None if that cannot be read."""
    hook = container["lifecycle"]["preStop"]
    if not hook.mapping or hook["sleep"]:
        return hook["sleep"]["seconds"].number(0)
    script = " ".join(hook["exec"]["command"].texts)
    sleeps = re.findall(r"\bsleep[ (]+(\d{1,5}(?:\.\d+)?[sm]?)\b", script)
    unknown = re.search(r"\b(while|until)\b", script) or len(sleeps) < script.count("sleep")
    return sum(map(parse_duration, sleeps)) if sleeps and not unknown else None


def workload_faults(
    owner: Entry, objects: list[Entry], image: Image | None, declared: Callable[[str], bool]
) -> Iterator[Finding]:
    spec, kind = owner["spec"], owner["kind"].text
    pod = (spec["jobTemplate"]["spec"] or spec)["template"]["spec"] or spec
    # A container with no image is a patch, and the rest of it is elsewhere.
    containers = [each for each in pod["containers"] if each["image"]]
    allowed, apps = pod[_PERIOD].number(int(DEFAULT_GRACE)), []
    for container in containers:
        launch = _launch(container, owner, objects)
        launch.declared = declared(container["image"].text)
        hook, spent = container["lifecycle"]["preStop"], _pre_stop(container)
        if image and (launch.declared or launch.verb is not None):
            launch = image.under(launch)
        if not launch.is_app:
            continue
        apps.append((container["image"].text, launch))
        yield from launch.signal_faults()
        if spent is None:
            yield Finding(
                hook.place, f"the time that the preStop of {launch.name} takes is unknown"
            )
        elif spent and spent >= allowed:
            problem = f"the preStop of {launch.name} spends the whole grace of {allowed}s"
            yield Finding(hook.place, problem, f"Remove or shorten it, or raise {_PERIOD}")
        elif launch.verb is not None:
            place = (hook or pod[_PERIOD] or container).place
            yield from launch.grace_faults(
                allowed, place, _PERIOD, assumed=DEFAULT_GRACE, spent=spent
            )
        serves = launch.verb == "serve" or (launch.verb != "run" and bool([*container["ports"]]))
        # Knative probes its own services, and nothing routes to a Job.
        if serves and kind not in ("Job", "CronJob", "Service"):
            yield from _probe_faults(container, launch, allowed)
            yield from _strategy_faults(owner, objects)
    if any(launch.verb is not None for _, launch in apps):
        for container in containers:
            if container["image"].text not in dict(apps):
                yield from _sidecar_faults(container, allowed)
    elif containers and not apps:
        name = f"{kind} {owner['metadata']['name'].text}"
        yield Finding(owner.place, f"{name} shows no sign of lastcall. If it runs it, give --image")


def _probe_faults(container: Entry, launch: Launch, allowed: int) -> Iterator[Finding]:
    if not container["readinessProbe"].mapping:
        yield Finding(
            container.place,
            f"{launch.name} has no readiness probe, so an old pod stops before a new one serves",
            "Add a readinessProbe with httpGet on /readyz",
        )
    probe = container["livenessProbe"]
    asked = (probe["httpGet"] or probe["tcpSocket"])["port"]
    ports = {port["name"].text: port["containerPort"].text for port in container["ports"]}
    number = ports.get(asked.text, asked.text)
    command = " ".join(probe["exec"]["command"].texts)
    if fetched := re.search(r"(?:localhost|127\.0\.0\.1):(\d+)", command):
        asked, number = probe["exec"], fetched[1]
    admin, own = launch.setting("admin-port"), launch.setting("port")
    if admin and admin.text and admin.text.isdecimal():
        closes = number != admin.text
    else:  # the image may open an admin port
        closes = number == (own.text if own else "8000") or [*ports.values()] == [number]
    patience = (probe["failureThreshold"].number(3) - 1) * probe["periodSeconds"].number(10)
    if launch.verb is not None and asked and closes and patience < allowed:
        yield Finding(
            asked.place,
            f"the liveness probe of {launch.name} asks the app's port, which closes in a drain",
            "Set LASTCALL_ADMIN_PORT, and ask /livez on that port"
            + ". gunicorn needs `lastcall exec` for that" * (launch.verb == "gunicorn"),
        )


def _strategy_faults(owner: Entry, objects: list[Entry]) -> Iterator[Finding]:
    strategy, own_name = owner["spec"]["strategy"], owner["metadata"]["name"].text
    name = f"Deployment {own_name}"
    fix = "Use a RollingUpdate with maxUnavailable: 0 and maxSurge: 1"
    if strategy["type"].text == "Recreate":
        yield Finding(strategy["type"].place, f"{name} stops every pod before it starts one", fix)
    most = strategy["rollingUpdate"]["maxUnavailable"]
    if share := re.fullmatch(r"(\d{1,3})%", most.text):
        scaled = any(x["spec"]["scaleTargetRef"]["name"].text == own_name for x in objects)
        # Kubernetes rounds down. Its default of a quarter always leaves most pods serving.
        percent, replicas = int(share[1]), owner["spec"]["replicas"]
        early = int(percent > 25 and (scaled or replicas.number(1) * percent >= 100))
    else:
        early = most.number(0)
    if (surge := strategy["rollingUpdate"]["maxSurge"]).text in ("0", "0%"):
        yield Finding(surge.place, f"{name} has no room for a new pod until an old one stops", fix)
    elif early:
        problem = f"maxUnavailable lets {name} stop a pod before its replacement is ready"
        yield Finding(most.place, problem, fix)


def _sidecar_faults(container: Entry, allowed: int) -> Iterator[Finding]:
    words = [*container["command"].texts, *container["args"].texts]
    words += [variable["name"].text for variable in container["env"]]
    delays = re.search(r"(?i)sigterm.delay|term_timeout", " ".join(words))
    stays, needed = _pre_stop(container), Budget(allowed, 0, {}).cancel_by(Phase.REQUESTS)
    name = f"the sidecar {container['name'].text}"
    if delays or "exporter" in container["image"].text:
        return
    if stays is None:
        yield Finding(container.place, f"whether the preStop of {name} outlasts the drain")
    elif stays < needed:
        yield Finding(
            container.place,
            f"{name} can leave while the drain still needs it",
            "Move it to initContainers, with restartPolicy: Always",
        )
