"""Follows a page of the manual as a reader would: each example in turn, in a new playground.

- A `sh` block holds commands. In a `console` block each follows `$ `, with all that it prints below it.
  There `...` stands for any text, and spacing, times, sizes and job ids may differ.
- A command must exit with 0, unless it ends in `# exits with N`.
- A `python` block is a script. If it prints, the page goes on with "This prints:" and a `text` block.
- Any other block but `text` is a file, named just before it: "Save this as `job.yaml`:".
- Every server and bucket starts empty. Only the addresses in `Reader.addresses` can be used.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, marklogic, oxigraph, stores, unavailable
from support.cluster import Cluster

SETUP = "python examples/playground.py playground && cd playground"
NOT_RUN = {
    r"\bpip install ": "it installs Haulage",
    r"^make ": "CI runs these itself",
    r"\bpytest ": "it runs the tests",
    r"mssql://|Server=": "no SQL Server can be had",
    r"^dask (scheduler|worker)": "it never returns; the test starts the same two programs",
    r"\| source$": "it needs the fish shell",
}
JOB_ID = "20270102-031716-0a3f9c21"  # stands for the newest job

_FENCE = re.compile(r"([^\n]*)\n\n```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_ADDRESS = re.compile(
    r"\w+://[^\s'\"]*|\w+:[^\s/]*@[\w.-]+:\d+|(?i:server|data source)=|--host\b|\b[A-Z_]*(HOST|ENDPOINT)"
)
_NOT_A_SERVER = ("localhost://./", "localhost://out/", "bacnet://")  # folders, and the names of points
_VARYING = r"[\d.,]+ (?:s|bytes|[kMG]?B)\b|\d{8}-\d{6}-[0-9a-f]{8}|\d{4}-\d\d-\d\dT[\d:]+\+00:00"


@dataclass
class Example:
    kind: str  # "sh", "python" or a file's name
    text: str
    output: str | None = None

    @property
    def runs(self):
        return not any(re.search(pattern, self.text) for pattern in NOT_RUN)


def examples(page):
    text, found = page.read_text(encoding="utf-8"), []
    blocks = _FENCE.findall(text)
    assert 2 * len(blocks) == text.count("```"), "a block needs an empty line before it, and no indent"
    for before, language, body in blocks:
        if language == "sh":
            found += [Example("sh", line) for line in re.findall(r"(?:.*\\\n)*.+", body)]
        elif language == "console":
            steps = re.findall(r"^\$ ((?:.*\\\n)*.+)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE)
            assert body.startswith("$ "), body
            found += [Example("sh", command, output) for command, output in steps]
        elif language == "python":
            found.append(Example("python", body, ""))
        elif language == "text" and before.endswith("This prints:"):
            found[-1].output = body
        elif language == "text":
            assert not re.search(r"^\W*haul ", body, re.MULTILINE), f"a command in a text block: {body}"
        else:
            name = re.search(r"`([\w./-]+)`:$", before)
            assert name, f"a block with no language, or a file with no name: {body}"
            found.append(Example(name[1], body))
    return found


def fits(shown, printed):
    def plain(text):
        return "\n".join(" ".join(line.split()) for line in re.sub(_VARYING, "#", text).strip().splitlines())

    return re.fullmatch(".*".join(map(re.escape, plain(shown).split("..."))), plain(printed), re.DOTALL)


class Reader(ExitStack):
    def __init__(self, folder, request):
        super().__init__()
        self.folder, self.fixture, self.started = folder, request.getfixturevalue, {}
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / "shell").write_text("")
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "HAULAGE_HOME": str(folder / "home"),
            "LC_ALL": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.cwd, self.mapped_files = folder, set()

    def addresses(self):
        """What the manual may name, and how to start what stands for it."""
        return {
            r"postgresql://localhost/\w+": lambda _: self.fixture("new_postgres")().url,
            r"mysql://localhost/\w+": lambda _: self.fixture("new_mariadb")().url,
            r"(s3|gs|az)://[a-z-]+": self._bucket,
            r"https://s3\.example\.com": lambda _: stores.s3_server().endpoint,
            r"loader:secret@localhost:800\d": self._marklogic,
            r"http://localhost:787\d": lambda _: self.enter_context(oxigraph.running_server()).url,
            r"tcp://scheduler:8786": self._cluster,
        }

    def mapped(self, text):
        """The text with this test's own servers in it. Any other address is refused."""
        for pattern, start in self.addresses().items():
            for address in [match[0] for match in re.finditer(pattern, text)]:
                if address not in self.started:
                    self.started[address] = start(address)
            text = re.sub(pattern, lambda match: self.started[match[0]], text)
        ours = "|".join(map(re.escape, self.started.values())) or "(?!)"
        for match in _ADDRESS.finditer(text):
            is_ours = re.fullmatch(rf"(marklogic://)?({ours})(/.*)?", match[0])
            assert is_ours or match[0].startswith(_NOT_A_SERVER), f"the test has no server for {match[0]}"
        return text

    def follow(self, example):
        """Returns what it printed."""
        if example.kind == "python":
            (self.folder / "example.py").write_text(self.mapped(example.text))
            self._map_files(example.text)
            return self.shell(f"python {shlex.quote(str(self.folder / 'example.py'))}")
        if example.kind == "sh":
            self._map_files(example.text)
            return self.shell(self.mapped(example.text))
        path = self.cwd / example.kind
        assert not path.exists() or path.read_text() == example.text, f"the playground's {path.name} differs"
        path.write_text(example.text)
        self.mapped_files.discard(path)
        return ""

    def shell(self, command):
        """Each command has a shell of its own, which takes over the last one's folder and variables."""
        if command.startswith("sqlite3 ") and not shutil.which("sqlite3"):
            unavailable("the sqlite3 program is not installed: apt-get install sqlite3")
        if JOB_ID in command:
            newest = max((self.folder / "home/jobs").glob("*/job.json"), key=os.path.getmtime)
            command = command.replace(JOB_ID, newest.parent.name)
        script = f'. ~/shell\n{command}\ncode=$?; export -p > ~/shell; printf %s "$PWD" > ~/cwd; exit $code'
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", script],
            cwd=self.cwd,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=300,
        )
        code = re.search(r"# exits with (\d+)$", command)
        assert done.returncode == (int(code[1]) if code else 0), f"$ {command}\n{done.stdout}"
        self.cwd = Path((self.folder / "cwd").read_text())
        printed = done.stdout.replace(f"{self.cwd}/", "")
        for address, real in self.started.items():
            printed = printed.replace(real, address)
        return printed

    def _map_files(self, text):
        """A pipeline or script may hold addresses too."""
        for name in re.findall(r"[\w./-]+\.(?:yaml|xml|json|sqlpp|options)\b", text):
            if (path := self.cwd / name).is_file() and path not in self.mapped_files:
                path.write_text(self.mapped(path.read_text()))
                self.mapped_files.add(path)

    def _bucket(self, address):
        bucket = stores.AzureBucket() if address.startswith("az") else stores.S3Bucket(address[:2])
        self.environment |= bucket.environment
        return bucket.url

    def _marklogic(self, _):
        self.fixture("monkeypatch").setattr(marklogic, "ROLE", "staff")
        server = marklogic.MarkLogic()
        self.callback(server.stop)
        return server.connection_string

    def _cluster(self, _):
        # Workers are sent no secrets, so they need keys of their own.
        cluster = Cluster(self.folder / "cluster", stores.S3Bucket().environment)
        return self.enter_context(cluster).add_workers(2).address


def follow_page(name, folder, request):
    found = [example for example in examples(ROOT / name) if example.runs]
    with Reader(folder, request) as reader:
        if found and SETUP not in [example.text for example in found]:
            reader.shell(SETUP)
        for example in found:
            printed = reader.follow(example)
            assert example.output is None or fits(example.output, printed), (
                f"{example.text}\n\nThe page shows:\n{example.output}\nIt printed:\n{printed}"
            )


def pages(*patterns):
    return sorted({str(path.relative_to(ROOT)) for pattern in patterns for path in ROOT.glob(pattern)})


# A test file for each group, so that several processes can share them.
PAGES = pages("README.md", "docs/*.md", "examples/*/README.md")
GUIDES = ["README.md"] + [
    f"docs/{name}.md" for name in ("archiving", "handing-over", "feeding-a-lake", "loading-files", "syncing")
]
SERVERS = [f"docs/{name}.md" for name in ("cluster", "documents", "mysql-and-sql-server", "object-stores")]
OTHER_TOOLS = pages("docs/from-*.md", "examples/*/README.md")
SIGNATURES = ["docs/python.md"]
REFERENCE = [page for page in PAGES if page not in GUIDES + SERVERS + OTHER_TOOLS + SIGNATURES]
