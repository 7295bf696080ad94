"""Running gpugate doctor."""

import json

from rig import GPUGATE


def doctor(rig, *options, program=GPUGATE, prefix=(), env=None):
    result = rig.run([*prefix, program, "doctor", "--json", *options], env=env)
    document = json.loads(result.stdout)
    levels = [finding["level"] for finding in document["findings"]]
    assert result.returncode == ("failure" in levels) == (not document["ok"]), result.stderr
    assert all(finding["fix"] or finding["level"] == "ok" for finding in document["findings"])
    assert not list(rig.folder.glob("gpugate-doctor-*"))
    return document


def found(document, check, level):
    chosen = (f for f in document["findings"] if (f["check"], f["level"]) == (check, level))
    return "\n".join(f"{finding['text']}. {finding['fix']}" for finding in chosen)
