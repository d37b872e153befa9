"""What a sample's expect.json holds."""
import json
from pathlib import Path
from typing import Any, Iterable

COLUMNS = ("point", "place", "sent", "received", "missing", "not_member", "unknown", "duplicated", "reordered")


def expectation(report: Any, arguments: Iterable[str] = ()) -> dict[str, Any]:
    return {"arguments": list(arguments), "verdict": report["verdict"],
            "findings": sorted({finding["code"] for finding in report["findings"]}),
            "places": sorted(([one["code"], one["point"], one["qpn"], one["count"]] for one in report["findings"]),
                             key=str),
            "ledger": [[row[column] for column in COLUMNS] for row in report["deliveries"]]}


def write_expectation(folder: Path, report: Any, arguments: Iterable[str] = ()) -> None:
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in expectation(report, arguments).items()]
    (folder / "expect.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
