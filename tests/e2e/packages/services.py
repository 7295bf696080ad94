"""Stand-ins for GitHub Actions and GitLab CI, which run the recipes of docs/ci.md.

Each runs the shell steps as they are written, and keeps a cache and artifacts by the service's
documented rules. A key, action or expression that it does not know is an error.
"""

import re
import string

from rig import ROOT
from ruamel.yaml import YAML


def read_recipe(file):
    page = (ROOT / "docs/ci.md").read_text()
    [text] = re.findall(rf"^```yaml\n# {re.escape(file)}\n(.*?)^```", page, re.M | re.S)
    return YAML(typ="safe").load(text)


class Service:
    def __init__(self):
        self.cache = {}  # by key, oldest first
        self.artifacts = {}
        self.log = ""

    def _shell(self, rig, script, env):
        result = rig.run(["bash", "-e", "-c", script], env=env)
        self.log += result.stdout + result.stderr
        return result.returncode == 0

    @staticmethod
    def _pack(rig, names):
        return {name: (rig.work / name).read_text() for name in names if (rig.work / name).exists()}

    def _restore(self, rig, key):
        for name, text in self.cache.get(key, {}).items():
            rig.write(name, text)


class GitHub(Service):
    def __init__(self):
        super().__init__()
        self._context = {"github.repository": "team/project", "github.run_attempt": "1"}
        self._run_id = 0

    def _expand(self, settings):
        context = self._context | {"github.run_id": str(self._run_id)}
        return {
            name: re.sub(r"\$\{\{ (.*?) \}\}", lambda match: context[match[1]], value)
            for name, value in settings.items()
        }

    @staticmethod
    def _is_due(step, passing, succeeded):
        if "if" not in step:
            return passing
        condition = r"always\(\)(?: && steps\.(\w+)\.outcome == 'success')?"
        needed = re.fullmatch(condition, step["if"])[1]
        return not needed or needed in succeeded

    def _use(self, rig, action, inputs):
        if action == "actions/cache/restore":
            keys = [key for key in self.cache if key.startswith(inputs["restore-keys"])]
            self._restore(rig, keys[-1] if keys else None)
        elif action == "actions/cache/save":
            if files := self._pack(rig, inputs["path"].split()):
                self.cache.setdefault(inputs["key"], files)
        elif action == "actions/upload-artifact":
            self.artifacts = self._pack(rig, inputs["path"].split())
        else:
            assert action == "actions/checkout"

    def run(self, rig):
        """True if the job passed."""
        job = read_recipe(".github/workflows/gpu.yml")["jobs"]["test"]
        self._run_id += 1
        paths = rig.folder / "github-path"
        paths.touch()
        env = self._expand(job["env"])
        env |= {"GITHUB_PATH": str(paths), "GITHUB_STEP_SUMMARY": str(rig.folder / "summary")}
        passing, succeeded = True, set()
        for step in job["steps"]:
            assert step.keys() <= {"name", "id", "if", "continue-on-error", "run", "uses", "with"}
            if not self._is_due(step, passing, succeeded):
                continue
            env["PATH"] = ":".join([*paths.read_text().splitlines(), rig.env["PATH"]])
            if "uses" in step:
                self._use(rig, step["uses"].partition("@")[0], self._expand(step.get("with", {})))
            elif self._shell(rig, step["run"], env):
                succeeded.add(step.get("id"))
            elif not step.get("continue-on-error"):
                passing = False
        return passing


class GitLab(Service):
    def run(self, rig):
        """True if the job passed."""
        job = read_recipe(".gitlab-ci.yml")["test"]
        assert job.keys() <= {"tags", "timeout", "variables", "cache", "script", "artifacts"}
        cache, artifacts = job["cache"], job["artifacts"]
        env = {
            name: string.Template(value).substitute(CI_PROJECT_PATH="team/project")
            for name, value in job["variables"].items()
        }
        self._restore(rig, cache["key"])
        passed = self._shell(rig, "\n".join(["set -o pipefail", *job["script"]]), env)
        if (passed or cache.get("when") == "always") and (files := self._pack(rig, cache["paths"])):
            self.cache[cache["key"]] = files
        keeps = passed or artifacts.get("when") == "always"
        self.artifacts = self._pack(rig, artifacts["paths"] if keeps else [])
        return passed
