"""`lastcall check` finds each fault at its line, and raises nothing on ordinary files."""

import re

import pytest
from click.testing import CliRunner

from lastcall.cli.check import check
from tests.deploy.configs import DEPLOY

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  #strategy
  template:
    spec:
      #pod
      containers:
        - name: shop
          image: example.com/shop:1
          command: [lastcall, serve, "shop:app"]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /readyz, port: http}}
          #container
        #sidecar
"""
COMPOSE = """\
services:
  db: {image: postgres, stop_signal: SIGINT, stop_grace_period: 1m}
  shop:
    image: shop
    command: lastcall serve shop:app
    #service
"""
DOCKERFILE = """\
# syntax=docker/dockerfile:1
FROM python:3.13 AS base
RUN <<END
CMD this is not an instruction
END
FROM base
CMD ["lastcall", "serve", "shop:app"]
#image
"""
UNIT = """\
[Unit]
Description=shop
[Service]
ExecStart=/opt/shop/bin/lastcall serve \\
    shop:app
KillMode=mixed
#unit
"""
COMMAND = 'command: [lastcall, serve, "shop:app"]'
GRACE = "env: [{name: LASTCALL_GRACE, value: %s}]"
SLEEP = 'lifecycle: {preStop: {exec: {command: [sh, -c, "sleep %s"]}}}'
GUNICORN = "gunicorn, -k, lastcall.gunicorn.Worker"
INLINE = "build:\n      dockerfile_inline: |\n        FROM python\n        CMD lastcall run a:b"
AND = "\n          "
CURL = "livenessProbe: {exec: {command: [curl, 'http://localhost:%s/livez']}}"
HALF = "strategy: {rollingUpdate: {maxUnavailable: 50%}}"
AUTOSCALER = "---\nkind: HorizontalPodAutoscaler\nspec: {scaleTargetRef: {name: shop}}"
SCRIPT = f"command: [%s, -c]{AND}args:{AND}- |{AND}  # it's not --grace 9{AND}  %s \\{AND}  a:b"


def run(tmp_path, *arguments, stdin=None, **files):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return CliRunner().invoke(check, [*arguments, *(str(tmp_path / n) for n in files)], input=stdin)


def faults(result):
    found = re.findall(r"(?m)^\S+:(\d+): (.*)\n    Fix: (.*)", result.output)
    assert result.exit_code == bool(found), result.output
    return [(int(line), f"{problem}. {fix}") for line, problem, fix in found]


FAULTS = [
    (
        DEPLOYMENT,
        "#container",
        GRACE % "2m",
        16,
        "120s, but terminationGracePeriodSeconds allows 30s",
    ),
    (DEPLOYMENT, "#pod", "terminationGracePeriodSeconds: 90", 9, "Set LASTCALL_GRACE to 90s"),
    (DEPLOYMENT, '"shop:app"', '"shop:app", --grace=45', 13, "plans for a grace of 45s"),
    (DEPLOYMENT, "#container", GRACE % "1m30s", 16, "will not start"),
    (DEPLOYMENT, "#container", SLEEP % 10, 16, "Set LASTCALL_GRACE to 20s"),
    (
        DEPLOYMENT,
        "#container",
        "lifecycle: {preStop: {sleep: {seconds: 30}}}",
        16,
        "the whole grace",
    ),
    (DEPLOYMENT, COMMAND, 'command: [sh, -c, "migrate && lastcall serve a:b"]', 13, "a shell"),
    (DEPLOYMENT, COMMAND, 'command: [sh, -ec]\n          args: ["uvicorn a:b"]', 13, "a shell"),
    (DEPLOYMENT, COMMAND, 'command: [sh, -c, "migrate&&lastcall serve a:b"]', 13, "a shell"),
    (DEPLOYMENT, COMMAND, 'command: [bash, -c, "lastcall serve a:b >log"]', 13, "a shell"),
    (DEPLOYMENT, COMMAND, 'command: [sh, -c, "a;exec lastcall run a:b --grace 9;"]', 13, "of 9s"),
    (DEPLOYMENT, "{httpGet: {path: /readyz, port: http}}", "{}", 11, "no readiness probe"),
    (DEPLOYMENT, "#container", CURL % 8000, 16, "ADMIN_PORT"),
    (DEPLOYMENT + AUTOSCALER, "replicas: 2", HALF, 5, "maxUnavailable: 0"),
    (DEPLOYMENT, "#container", "lifecycle: {stopSignal: SIGQUIT}", 16, "SIGQUIT"),
    (DEPLOYMENT, "#container", "livenessProbe: {httpGet: {port: http}}", 16, "ADMIN_PORT"),
    (DEPLOYMENT, "#container", "livenessProbe: {tcpSocket: {port: 8000}}", 16, "ADMIN_PORT"),
    (DEPLOYMENT, "readinessProbe", "startupProbe", 11, "no readiness probe"),
    (
        DEPLOYMENT,
        "#strategy",
        "strategy: {rollingUpdate: {maxUnavailable: 1}}",
        6,
        "maxUnavailable: 0",
    ),
    (
        DEPLOYMENT,
        "#strategy",
        "strategy: {rollingUpdate: {maxUnavailable: 50%}}",
        6,
        "maxUnavailable: 0",
    ),
    (DEPLOYMENT, "#strategy", "strategy: {type: Recreate}", 6, "every pod"),
    (DEPLOYMENT, "#strategy", "strategy: {rollingUpdate: {maxSurge: 0}}", 6, "no room"),
    (
        DEPLOYMENT,
        'app"]',
        f'app", --grace=$(G)]{AND}env: [{{name: G, value: 50s}}]',
        13,
        "grace of 50s",
    ),
    (DEPLOYMENT, COMMAND, f"command: [{GUNICORN}, --graceful-timeout=60]", 13, "grace of 60s"),
    (COMPOSE, "command: lastcall serve shop:app", INLINE, 8, "a shell"),
    (DEPLOYMENT, "#sidecar", "- {name: proxy, image: cloud-sql-proxy}", 17, "initContainers"),
    (COMPOSE, "#service", "environment: [LASTCALL_GRACE=30]", 6, "stop_grace_period allows 10s"),
    (COMPOSE, "#service", "stop_grace_period: 1m30s", 6, "Set LASTCALL_GRACE to 90s"),
    (COMPOSE, "#service", "stop_grace_period: ${GRACE:-0s}", 6, "allows 0s"),
    (COMPOSE, "#service", "stop_signal: SIGKILL", 6, "SIGKILL"),
    (COMPOSE, "lastcall serve shop:app", 'sh -c "lastcall serve shop:app | tee log"', 5, "a shell"),
    (COMPOSE, "#service", "environment: {URL: 'postgresql://u:p@db/shop'}", 6, "depends_on"),
    (DOCKERFILE, "#image", "cmd lastcall serve \\\n  # why\n  shop:app", 8, "a shell"),
    (DOCKERFILE, "#image", "CMD ['lastcall', 'serve', 'shop:app']", 8, "a shell"),
    (DOCKERFILE, "#image", "ENTRYPOINT lastcall exec -- python -m shop", 8, "a shell"),
    (DOCKERFILE, "#image", 'CMD ["tini", "--", "sh", "-c", "uvicorn shop:app"]', 8, "a shell"),
    (DOCKERFILE, "#image", "CMD exec lastcall serve a:b 2>&1 | tee log", 8, "a shell"),
    (COMPOSE, "#service", "environment: [BROKERS=db:9092]", 6, "depends_on"),
    (COMPOSE, "lastcall serve shop:app", "[lastcall, run, '--grace=${G:-9}']", 5, "of 9s"),
    (UNIT, "#unit", "ExecStop=/bin/kill -s QUIT $MAINPID", 7, "QUIT"),
    (DOCKERFILE, "#image", "STOPSIGNAL SIGQUIT", 8, "SIGQUIT"),
    (UNIT, "KillMode=mixed", "", 4, "KillMode=mixed"),
    (UNIT, "#unit", "KillMode = process", 7, "KillMode=mixed"),
    (UNIT, "#unit", "KillSignal=SIGUSR1", 7, "SIGUSR1"),
    (UNIT, "#unit", 'Environment=A=1 "LASTCALL_GRACE=2m"', 7, "TimeoutStopSec= allows 90s"),
    (UNIT, "#unit", "ExecStart=\nExecStart=/bin/sh -c 'cd /; lastcall run a:b'", 8, "a shell"),
]


@pytest.mark.parametrize(
    ("base", "old", "new", "line", "words"), FAULTS, ids=[each[2] for each in FAULTS]
)
def test_a_fault_is_named_with_its_line_and_fix(base, old, new, line, words, tmp_path):
    text = base.replace(old, new)
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), text.encode("utf-16")):
        ((found, said),) = faults(run(tmp_path, file=saved))
        assert found == line and words in said


ORDINARY = [
    (DEPLOYMENT, COMMAND, SCRIPT % ("sh", "exec lastcall serve")),
    (DEPLOYMENT, COMMAND, SCRIPT % ("bash", "lastcall serve")),
    (DEPLOYMENT, COMMAND, "command: [lastcall, exec, --, shop, --grace, 5s]"),
    (DEPLOYMENT, COMMAND, COMMAND + "\t# after a tab"),
    (DEPLOYMENT, "#container", CURL % 9000),
    (DEPLOYMENT, "replicas: 2", HALF),
    (COMPOSE, "#service", "environment: [CORS_ORIGINS=http://db:3000]"),
    (COMPOSE, "image: shop", "environment: [LASTCALL_GRACE=1m]"),
    (UNIT, "#unit", "ExecStop=/bin/kill -s TERM $MAINPID"),
    (DEPLOYMENT, "#container", SLEEP % 10 + AND + GRACE % "20s"),
    (DEPLOYMENT, "#container", "envFrom: [{secretRef: {name: shop}}]"),
    (DEPLOYMENT, "#container", "livenessProbe: {httpGet: {port: 9000}}"),
    (DEPLOYMENT, "#strategy", "strategy: {rollingUpdate: {maxUnavailable: 25%}}"),
    (DEPLOYMENT, "#pod", "initContainers: [{name: proxy, image: proxy, restartPolicy: Always}]"),
    (DEPLOYMENT, "#sidecar", "- {name: proxy, image: proxy, args: [--min-sigterm-delay=30s]}"),
    (DEPLOYMENT, COMMAND, 'command: [lastcall, exec, --, sh, -c, "migrate; uvicorn a:b"]'),
    (DEPLOYMENT, COMMAND, 'command: [sh, -c, "migrate && exec lastcall serve a:b"]'),
    (DEPLOYMENT, COMMAND, 'command: [bash, -c, "lastcall serve a:b --port $PORT"]'),
    (DEPLOYMENT, COMMAND, f'command: [uvicorn, "a:b"]{AND}{SLEEP % 5}'),
    (DEPLOYMENT.replace("readiness", "liveness"), COMMAND, "command: [sh, -c, redis-server]"),
    (DEPLOYMENT.replace("readinessProbe", "x"), "serve", "run"),
    (COMPOSE, "#service", "environment: {DB_HOST: db}\n    depends_on: !override [db]"),
    (COMPOSE, "#service", "environment: {LASTCALL_GRACE: 90}\n    stop_grace_period: 1m30s"),
    (
        COMPOSE,
        "lastcall serve shop:app",
        "alembic upgrade head\n    environment: [LASTCALL_GRACE=1m]",
    ),
    (DOCKERFILE, "#image", 'ENTRYPOINT ["lastcall", "exec", "--"]\nCMD python -m shop'),
    (DOCKERFILE, "#image", 'CMD exec lastcall serve shop:app --port "$PORT"'),
    (DOCKERFILE, "#image", "HEALTHCHECK --interval=5s \\\n  CMD curl localhost\nSTOPSIGNAL 15"),
    (DOCKERFILE, "#image", 'CMD ["nginx"]\nSTOPSIGNAL SIGQUIT'),
    (DOCKERFILE, "#image", 'RUN echo "1 <<SHIFT"'),
    (UNIT, "#unit", "TimeoutStopSec=2min"),
    (UNIT, "#unit", "TimeoutSec=1min 30s\nEnvironment=LASTCALL_GRACE=90"),
    (UNIT, "#unit", "ExecStart=\nExecStart=/usr/sbin/sshd\nKillMode=process"),
]


@pytest.mark.parametrize(("base", "old", "new"), ORDINARY, ids=[each[2] for each in ORDINARY])
def test_an_ordinary_file_raises_nothing(base, old, new, tmp_path):
    assert old in base
    assert faults(run(tmp_path, file=base.replace(old, new))) == []


def test_deploy_raises_nothing_together_or_file_by_file(tmp_path):
    files = [DEPLOY / "Dockerfile", DEPLOY / "compose.yaml", *DEPLOY.glob("[ks]*/*")]
    for path in (DEPLOY, *files):
        assert faults(run(tmp_path, str(path))) == []
    assert run(tmp_path, *map(str, files)).output == "No faults found\n"


def test_documents_lists_and_config_maps_are_read_from_standard_input(tmp_path):
    stream = "---\n# empty\n---\n" + DEPLOYMENT.replace(
        "#container", "envFrom: [configMapRef: {name: env}]"
    )
    assert "not checked" in run(tmp_path, "-", stdin=stream).output
    stream += "---\nkind: List\nitems:\n"
    stream += "- {kind: ConfigMap, metadata: {name: env}, data: {LASTCALL_GRACE: 1m}}"
    assert [line for line, _ in faults(run(tmp_path, "-", stdin=stream))] == [24]


def test_anchors_are_merged_and_a_services_own_key_wins(tmp_path):
    text = """\
x-app: &app
  environment: {LASTCALL_GRACE: 60s}
  image: shop
  stop_grace_period: 20s
services:
  right: {<<: *app, stop_grace_period: 1m}
  wrong: {<<: [*app]}
"""
    ((line, said),) = faults(run(tmp_path, file=text))
    assert line == 2 and said.startswith("wrong plans")


def test_an_images_variables_and_entry_script_count(tmp_path):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE + "ENV LASTCALL_GRACE 2m")
    assert [line for line, _ in faults(run(tmp_path, file="services: {shop: {build: .}}"))] == [9]
    for last, lines in [("lastcall serve a:b", [3]), ('exec "$@"', [])]:
        (tmp_path / "start.sh").write_text(f"#!/bin/sh\nexec 2>&1\n{last}\n")
        found = faults(run(tmp_path, file=DOCKERFILE + 'ENTRYPOINT ["/app/start.sh"]'))
        assert [line for line, _ in found] == lines


@pytest.mark.parametrize("copy", ["docker/start.sh /bin/", "--chmod=755 docker/run.sh /start.sh"])
def test_an_entry_script_is_found_where_it_is_copied_from(copy, tmp_path):
    text = DOCKERFILE + f'COPY {copy}\nENTRYPOINT ["start.sh"]'
    assert "not checked: start.sh" in run(tmp_path, file=text).output
    (tmp_path / "docker").mkdir()
    (tmp_path / copy.split()[-2]).write_text('#!/bin/sh\n"$@"\n')
    assert [line for line, _ in faults(run(tmp_path, file=text))] == [2]


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("migrate\nlastcall serve a:b\necho done", [3]),
        ('if [ "$1" = worker ]; then exec celery worker; fi\nuvicorn a:b', [3]),
        ("trap 'echo failed' ERR\nlastcall serve a:b", [3]),
        ("python <<END\nprint('it)\nexec x\nEND\nlastcall serve a:b", [6]),
        ("trap 'kill $pid' INT TERM\nlastcall serve a:b &\npid=$!\nwait; wait", []),
        ("pip install uvicorn\nN=$(nproc | cat) exec python -m shop  # it's last", []),
        ('case "$1" in\n  "") exec uvicorn a:b;;\n  *) echo unknown; exit 1;;\nesac', []),
        ("scripts/start\nexec lastcall exec -- scripts/start", []),
    ],
)
@pytest.mark.parametrize("start", ['"/app/scripts/start"', '"tini", "--", "bash", "/start"'])
def test_a_script_is_judged_by_the_command_that_starts_the_server(script, lines, start, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/start").write_text(f"#!/usr/bin/env bash\n{script}\n")
    (tmp_path / "entry.sh").write_text('exec "$@"\n')
    text = f'FROM python\nCOPY scripts/ /\nENTRYPOINT ["./entry.sh"]\nCMD [{start}]'
    assert [line for line, _ in faults(run(tmp_path, file=text))] == lines


@pytest.mark.parametrize(
    ("service", "file", "text"),
    [
        ("command: ./run.sh", "run.sh", "exec lastcall serve a:b --grace 1m"),
        ("command: ./run.sh", "run.sh", "export LASTCALL_GRACE=1m\nexec lastcall serve a:b"),
        ("env_file: [{path: shop.env}]", "shop.env", "\ufeffLASTCALL_GRACE='1m'\r\n"),
        ("environment: ['LASTCALL_GRACE=${GRACE:-10s}']", ".env", "GRACE=1m"),
    ],
)
def test_a_grace_is_found_in_the_files_beside_a_compose_file(service, file, text, tmp_path):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    (tmp_path / file).write_text(text)
    ((_, said),) = faults(run(tmp_path, file=f"services:\n  a:\n    build: .\n    {service}"))
    assert "plans for a grace of 60s" in said


def test_a_whole_repository_is_checked_without_its_templates_and_libraries(tmp_path):
    files = {"chart/Chart.yaml": "name: a", "chart/templates/a.yaml": "{{- if .Values.a }}"}
    files |= {
        "node_modules/a/Dockerfile": "FROM a\nCMD a",
        "mkdocs.yml": "a: 1",
        "Dockerfile": DOCKERFILE,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    note, total = run(tmp_path, str(tmp_path)).output.splitlines()
    assert "not checked: this chart needs `helm template" in note and total == "No faults found"


def test_a_unit_is_read_with_its_drop_ins(tmp_path):
    unit, drop_in = tmp_path / "shop.service", tmp_path / "shop.service.d/override.conf"
    unit.write_text(UNIT.replace("mixed", "process"))
    drop_in.parent.mkdir()
    drop_in.write_text("[Service]\nKillMode=mixed\nKillSignal=SIGHUP\n")
    for paths in ([tmp_path], [unit], [drop_in], [unit, drop_in]):
        assert [line for line, _ in faults(run(tmp_path, *map(str, paths)))] == [3]


@pytest.mark.parametrize(("namespace", "found"), [("", 1), ("prod", 1), ("test", 0)])
def test_a_config_map_counts_unless_it_is_in_another_namespace(namespace, found, tmp_path):
    text = DEPLOYMENT.replace("{name: shop}", "{name: shop, namespace: prod}")
    text = text.replace("#container", "envFrom: [configMapRef: {name: env}]")
    text += f"---\nkind: ConfigMap\nmetadata: {{name: env, namespace: '{namespace}'}}\n"
    assert len(faults(run(tmp_path, file=text + "data: {LASTCALL_GRACE: 1m}"))) == found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("#sidecar", "- {name: a, image: b, lifecycle: {preStop: {exec: {command: [quit]}}}}"),
        (COMMAND, f"command: [{GUNICORN}]"),
        (COMMAND, 'command: [bash, -c, "migrate && lastcall serve a:b"]'),
        ("#container", SLEEP % "1; sleep $MORE"),
    ],
)
def test_what_cannot_be_judged_is_not_passed_in_silence(old, new, tmp_path):
    assert "not checked" in run(tmp_path, file=DEPLOYMENT.replace(old, new)).output


def test_a_container_with_no_sign_of_lastcall_is_named_and_can_be_declared(tmp_path):
    text = DEPLOYMENT.replace(COMMAND, SLEEP % 10)
    assert "give --image" in run(tmp_path, file=text).output
    assert len(faults(run(tmp_path, "--image=*/shop", file=text))) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "found nothing"),
        ("kind: [Pod\n", "not valid YAML"),
        (DEPLOYMENT.replace("example.com/shop:1", "{{ .Values.image }}"), "helm template"),
        (DEPLOYMENT.replace("#pod", "terminationGracePeriodSeconds: 30s"), ":9: '30s' is not"),
        (b"\x1f\x8b\x08\0\0", "characters are not allowed"),
        (DOCKERFILE.replace("\nEND", ""), ":3: no line END"),
        ("&a {<<: *a}", "in a circle"),
        ("[" * 100_000, "nest"),
        (UNIT + "TimeoutStopSec=soon", ":8: 'soon' is not"),
        (b"#" * (2**24 + 1), "16 MiB"),
    ],
    ids=lambda value: value[:14],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(content, cause, tmp_path):
    result = run(tmp_path, file=content)
    assert result.exit_code == 2 and cause in result.output
