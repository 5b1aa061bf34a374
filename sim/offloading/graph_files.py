"""Task graphs from files: WfFormat, DAGBench's JSON, and DOT."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..core.exceptions import InputError
from .dot import read_dot
from .graphs import Graph, parse_sizes

MAX_BYTES = {".gv": 10_000_000, ".dot": 10_000_000, ".json": 100_000_000}


def read_graphs(path: str | Path) -> tuple[Graph, ...]:
    """Return the graph in the file `path`, or the graphs in that directory in order of name."""
    files = [Path(path)]
    if files[0].is_dir():
        files = sorted(file for file in files[0].iterdir() if file.suffix.lower() in MAX_BYTES and file.name[0] != ".")
        if not files:
            raise InputError(f"{path}: contains no task graph ({', '.join(MAX_BYTES)})")
    return tuple(map(read_graph, files))


def read_graph(path: str | Path) -> Graph:
    """Return the graph in the file `path`. Raises `InputError`, with the path, for invalid content."""
    try:
        stat = Path(path).stat()
        return _parse_graph_file(Path(path).resolve(), stat.st_size, stat.st_mtime_ns)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply for a task graph") from None
    except KeyError as error:
        raise InputError(f'{path}: the key "{error.args[0]}" is missing') from None
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path}: a value has the wrong type for a task graph ({error})") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not JSON: {error}") from None
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


@lru_cache(maxsize=65_536)
def _parse_graph_file(path: Path, size: int, modified_ns: int) -> Graph:
    """Cached, because every episode reads its graphs. `size` and `modified_ns` invalidate the cache."""
    if (suffix := path.suffix.lower()) not in MAX_BYTES:
        raise InputError(f"a task graph's file name must end in one of {', '.join(MAX_BYTES)}")
    if size > MAX_BYTES[suffix]:
        raise InputError(f"has {size:,} bytes; the limit for a {suffix} graph is {MAX_BYTES[suffix]:,}")
    if suffix != ".json":
        return read_dot(path.read_text("utf-8-sig"))
    document = json.loads(path.read_bytes(), object_hook=_lowercase_keys)
    if isinstance(document, dict) and "workflow" in document:
        return _parse_wfformat(document["workflow"])
    if isinstance(document, dict) and ("task_graph" in document or "dependencies" in document):
        return _parse_dagbench(document.get("task_graph", document))
    raise InputError('is neither WfFormat, which has "workflow", nor DAGBench, which has "task_graph"')


def _lowercase_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}


def _parse_dagbench(graph: Any) -> Graph:
    work = parse_sizes(((str(task["name"]), task.get("cost")) for task in graph["tasks"]), "cost")
    edges = (((str(edge["source"]), str(edge["target"])), edge.get("size")) for edge in graph["dependencies"])
    return Graph.build(work, parse_sizes(edges, "size"))


def _parse_wfformat(workflow: Any) -> Graph:
    """Version 1.5. Work is run time, and an edge carries the files that one end writes and the other reads."""
    if "specification" not in workflow:
        raise InputError('has no "workflow.specification": WfFormat is read from version 1.5 on')
    tasks = workflow["specification"]["tasks"]
    files = workflow["specification"].get("files", [])
    runtimes = {task["id"]: task.get("runtimeinseconds") for task in workflow["execution"]["tasks"]}
    work = parse_sizes(((task["id"], runtimes.get(task["id"])) for task in tasks), "runtimeInSeconds")
    size = parse_sizes(((file["id"], file.get("sizeinbytes")) for file in files), "sizeInBytes")
    reads, writes = ({task["id"]: set(task.get(key, [])) for task in tasks} for key in ("inputfiles", "outputfiles"))

    def sum_file_sizes(names: set[str]) -> float:
        if missing := [name for name in names if name not in size]:
            raise InputError(f'the file "{min(missing)}" is not listed under "files"')
        return math.fsum(size[name] for name in names)

    edges = [(parent, task["id"]) for task in tasks for parent in task.get("parents", [])]
    edges += [(task["id"], child) for task in tasks for child in task.get("children", [])]
    data = {
        (parent, child): sum_file_sizes(writes.get(parent, set()) & reads.get(child, set())) for parent, child in edges
    }
    inputs, outputs = (
        {name: sum_file_sizes(names) for name, names in files_by_task.items()} for files_by_task in (reads, writes)
    )
    return Graph.build(work, data, inputs, outputs)
