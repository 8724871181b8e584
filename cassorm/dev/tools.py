"""Find Java, and use its tools to fetch Cassandra's jars and to make a certificate."""

from __future__ import annotations

import fcntl
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from cassorm.dev.errors import LaunchError, MissingTool, tail

log = logging.getLogger(__name__)

KEYSTORE_PASSWORD = "cassorm"  # the format demands one; the key is for loopback only

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>cassorm</groupId><artifactId>dev-server</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>org.apache.cassandra</groupId><artifactId>cassandra-all</artifactId><version>{version}</version>
  </dependency></dependencies>
</project>
"""


def find_java(version: str) -> Path:
    """The home of a Java that runs this version of Cassandra: JAVA_HOME's, or else the one on PATH."""
    wanted = "11" if version.startswith("4.") else "17"
    home = os.environ.get("JAVA_HOME")
    candidates = [home and shutil.which("java", path=Path(home, "bin")), shutil.which("java")]
    findings = []
    for java in dict.fromkeys(filter(None, candidates)):
        report = _run([java, "-XshowSettings:properties", "-version"]).stdout
        properties = dict(re.findall(r"^ +(java\.[\w.]+) = (.*)$", report, re.MULTILINE))
        found = properties.get("java.specification.version")
        if found == wanted:
            return Path(properties["java.home"])
        findings.append(f"{java} is Java {found}" if found else f"{java} does not run")
    raise MissingTool(
        f"Cassandra {version} needs Java {wanted}, but "
        f"{' and '.join(findings) or 'there is no java in JAVA_HOME or on PATH'}. "
        f"Install it (apt install openjdk-{wanted}-jre-headless, or brew install openjdk@{wanted}) "
        "and point JAVA_HOME at it."
    )


def fetch_jars(version: str, java_home: Path) -> Path:
    """The directory of Cassandra's jars in the user's cache. It appears only once it is complete."""
    cache = platformdirs.user_cache_path("cassorm").absolute()
    jars = cache / f"cassandra-{version}"
    if jars.is_dir():
        return jars
    maven = shutil.which("mvn")
    if maven is None:
        raise MissingTool(
            f"Maven is needed once, to fetch Cassandra {version}, but there is no mvn on PATH. "
            "Install it (apt install maven, or brew install maven)."
        )
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "fetch.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two Mavens at once can spoil each other's downloads
        if jars.is_dir():
            return jars
        log.info("Fetching Cassandra %s with Maven into %s. This happens once.", version, jars)
        for abandoned in cache.glob("fetching-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="fetching-", dir=cache) as work:
            Path(work, "pom.xml").write_text(_POM.format(version=version))
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
            result = _run(
                [maven, "--batch-mode", "--quiet", "--strict-checksums", *goal],
                cwd=work,
                env={**os.environ, "JAVA_HOME": str(java_home)},
            )
            if result.returncode:
                raise LaunchError(
                    f"Maven could not fetch Cassandra {version}. Check that the version exists, and that "
                    f"Maven can reach its repository. It said:\n{tail(result.stdout)}"
                )
            Path(work, "lib").rename(jars)
    return jars


def make_certificate(java_home: Path, keystore: Path, ca_file: Path, hosts: Sequence[str]) -> None:
    """Make a self-signed key for `hosts`. The driver checks each node's address against it."""
    keytool = [str(java_home / "bin" / "keytool"), "-alias", "node", "-storetype", "PKCS12"]
    keytool += ["-keystore", str(keystore), "-storepass", KEYSTORE_PASSWORD]
    names = ",".join(["dns:localhost", *(f"ip:{host}" for host in hosts)])
    generate = ["-genkeypair", "-keyalg", "RSA", "-validity", "3650", "-dname", "CN=localhost"]
    keystore.unlink(missing_ok=True)
    for step in [*generate, "-ext", f"san={names}"], ["-exportcert", "-rfc", "-file", str(ca_file)]:
        result = _run(keytool + step)
        if result.returncode:
            raise LaunchError(f"keytool could not make a certificate. It said:\n{tail(result.stdout)}")


def _run(
    command: Sequence[str], cwd: str | None = None, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
