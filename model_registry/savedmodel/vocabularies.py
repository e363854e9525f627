"""Verifies a SavedModel's assets. TensorFlow loads a truncated vocabulary file without an error."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from model_registry.model import Refused
from model_registry.savedmodel.flow import Node
from model_registry.savedmodel.graph import VARIABLES, Graph, get_constant

_LINE_NUMBER = -1
_ID_PRESERVING_INPUTS = dict.fromkeys(
    ("Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "EnsureShape"), (0,)
) | {"Select": (1, 2), "SelectV2": (1, 2), "RaggedTensorToTensor": (1,), "SparseToDense": (2,)}
"""For each operator, the inputs whose values it outputs unchanged."""
_ID_SHIFTING_INPUTS = _ID_PRESERVING_INPUTS | {"Add": (0, 1), "AddV2": (0, 1)}
_ENCODER_INPUTS = {
    "OneHot": (0, 1),
    "Bincount": (0, 1),
    "DenseBincount": (0, 1),
    "RaggedBincount": (1, 2),
    "SparseBincount": (1, 3),
}
"""The indexes of the ids and of the depth, in the operators behind one-hot, multi-hot, count and tf-idf encodings."""


@dataclass(frozen=True)
class _Consumer:
    """An embedding or an encoding of one table's ids."""

    description: str
    size: int
    """How many ids it has room for."""
    is_embedding: bool
    lookup: Node
    bucket_count: int
    """Of out-of-vocabulary hash buckets."""


def verify_assets(graph: Graph, *, check_vocabulary: bool) -> set[str]:
    """Return the assets that affect scores and whose exact size the graph does not confirm.

    Raise `Refused` for a missing asset, and for a vocabulary with fewer lines than the graph expects.
    """
    for path in graph.assets.values():
        if not path.exists():
            raise Refused(f"Its asset {_get_name(graph, path)} is missing. Copy the whole export again.")
    initializers = _find_text_initializers(graph)
    consumers = list(_iter_consumers(graph)) if initializers else []
    unverified = set()
    for path in {*graph.assets.values(), *initializers}:
        nodes = initializers.get(path, [])
        is_confirmed = bool(nodes) and _verify_vocabulary(path, nodes, consumers, check_vocabulary)
        if not is_confirmed and _affects_scores(graph, nodes):
            unverified.add(_get_name(graph, path))
    return unverified


def _get_name(graph: Graph, path: Path) -> str:
    return str(path.relative_to(graph.folder) if path.is_relative_to(graph.folder) else path)


def _find_text_initializers(graph: Graph) -> dict[Path, list[Node]]:
    """Return the nodes that fill a table from each file. A TF1 graph may name a file outside the export."""
    paths = {graph.top.source(tensor): path for tensor, path in graph.assets.items()}
    for node in graph.loading_nodes:
        # A TF2 export keeps each asset's path in a variable.
        if node.op == "AssignVariableOp" and (path := paths.get(node.source(1))):
            paths[node.source(0)] = path
    initializers: dict[Path, list[Node]] = {}
    for node in graph.loading_nodes:
        if node.op.startswith("InitializeTableFromTextFile") and (source := node.source(1, ("ReadVariableOp",))):
            if source in paths:
                initializers.setdefault(paths[source], []).append(node)
            elif (constant := get_constant(source)) is not None:
                initializers.setdefault(Path(os.fsdecode(constant.item())), []).append(node)
    return initializers


def _affects_scores(graph: Graph, initializers: list[Node]) -> bool:
    """Return False only for a file that fills nothing but tables of other signatures."""
    if not initializers or any(node.op == "ReadFile" for node in (*graph.loading_nodes, *graph.scoring_nodes)):
        return True
    used_tables = {_get_table_name(node) for node in graph.scoring_nodes if "HashTable" in node.op}
    tables = [node.source(0) for node in initializers]
    return any(
        table is None or "HashTable" not in table.op or _get_table_name(table) in used_tables for table in tables
    )


def _get_table_name(table: Node) -> str:
    return table.proto.attr["shared_name"].s.decode(errors="replace") or table.name


def _verify_vocabulary(
    path: Path, initializers: list[Node], consumers: list[_Consumer], check_vocabulary: bool
) -> bool:
    """Return whether the graph confirms the number of lines, and a final newline confirms the last one."""
    line_count, ends_with_newline = _count_lines(path)
    if not line_count:
        raise Refused(f"Its vocabulary {path.name} is empty. Copy the whole export again.")
    is_confirmed = False
    for initializer in initializers:
        attributes = initializer.proto.attr
        recorded_count = attributes["vocab_size"].i
        if line_count < recorded_count:
            raise Refused(
                f"Its vocabulary {path.name} has {line_count:,} lines, but the graph records "
                f"vocab_size={recorded_count:,}, so the file is truncated. Copy the whole export again."
            )
        if recorded_count > 0:
            is_confirmed |= line_count == recorded_count
        elif attributes["value_index"].i == _LINE_NUMBER:
            own_consumers = [consumer for consumer in consumers if consumer.lookup.source(0) is initializer.source(0)]
            offset = attributes["offset"].i
            if any(_fits_exactly(consumer, line_count, offset) for consumer in own_consumers):
                is_confirmed = True
            elif check_vocabulary:
                for consumer in own_consumers:
                    _check_unused_ids(consumer, path, line_count, offset)
    return is_confirmed and ends_with_newline


def _count_lines(path: Path) -> tuple[int, bool]:
    """Return the number of lines, and whether the last one ends with a newline."""
    line_count, last_line = 0, b""
    with path.open("rb") as file:
        for line in file:
            line_count, last_line = line_count + 1, line
    return line_count, last_line.endswith(b"\n")


def _count_ids(consumer: _Consumer, line_count: int, offset: int) -> int:
    """Keras puts its hash buckets below `offset`. A `StaticVocabularyTable` appends them."""
    return line_count + (offset or consumer.bucket_count)


def _fits_exactly(consumer: _Consumer, line_count: int, offset: int) -> bool:
    """Return whether every id is in use, so that the file cannot have had another line."""
    id_count = _count_ids(consumer, line_count, offset)
    default_id = get_constant(consumer.lookup.source(2))
    is_default_appended = default_id is not None and default_id.tolist() == id_count
    return consumer.size == id_count + is_default_appended


def _check_unused_ids(consumer: _Consumer, path: Path, line_count: int, offset: int) -> None:
    # By convention an embedding may have spare rows for padding and for unknown words, and an encoding for the
    # latter. An `offset` already reserves an id for unknown words.
    spare_count = (2 if consumer.is_embedding else 1) - bool(offset)
    if consumer.size > _count_ids(consumer, line_count, offset) + spare_count:
        raise Refused(
            f"Its vocabulary {path.name} has {line_count:,} lines, but {consumer.description} has room for "
            f"{consumer.size:,} ids, so the file appears truncated. Copy the whole export again. If the extra ids "
            "are intended, as with pad_to_max_tokens, set check_vocabulary = false under [model]."
        )


def _iter_consumers(graph: Graph) -> Iterator[_Consumer]:
    ids_by_embedding: dict[Node, list[Node | None]] = {}
    for node in graph.scoring_nodes:
        if node.op in _ENCODER_INPUTS:
            ids_index, depth_index = _ENCODER_INPUTS[node.op]
            depth = _get_depth(node.source(depth_index, ("Cast",)))
            yield from _build_consumer(f"its {node.op} encoding", depth, [node.source(ids_index)], is_embedding=False)
        gathers_rows = node.op == "ResourceGather" or (node.op == "GatherV2" and get_constant(node.source(2)) == 0)
        if gathers_rows and (embedding := node.source(0, ("ReadVariableOp", "Cast"))):
            ids_by_embedding.setdefault(embedding, []).append(node.source(1))
    for embedding, ids in ids_by_embedding.items():
        yield from _build_consumer(f"the embedding {embedding.name!r}", _get_row_count(embedding), ids, True)


def _build_consumer(description: str, size: int, ids: list[Node | None], is_embedding: bool) -> list[_Consumer]:
    """Return no consumer if its size is unknown, or if it also takes ids from elsewhere."""
    lookups = [_find_sources(node, _ID_PRESERVING_INPUTS, "LookupTableFind") for node in ids]
    if size <= 0 or not all(lookups) or len({lookup.source(0) for found in lookups for lookup in found}) > 1:
        return []
    hashes = _find_sources(ids[0], _ID_SHIFTING_INPUTS, "StringToHashBucket")
    bucket_count = sum(node.proto.attr["num_buckets"].i for node in hashes)
    return [_Consumer(description, size, is_embedding, lookups[0].pop(), bucket_count)]


def _get_depth(node: Node | None) -> int:
    """Return 0 if the depth is not a constant. `tf.math.bincount` clamps it to minlength and maxlength."""
    if node and node.op in ("Minimum", "Maximum"):
        return max(_get_depth(node.source(index, ("Cast",))) for index in (0, 1))
    depth = get_constant(node)
    return 0 if depth is None else int(depth.item())


def _get_row_count(embedding: Node) -> int:
    """Return 0 unless it is a variable or a constant of known shape."""
    if embedding.op == "Const":
        dimensions = embedding.proto.attr["value"].tensor.tensor_shape.dim
    else:
        dimensions = embedding.proto.attr["shape"].shape.dim if embedding.op in VARIABLES else []
    return dimensions[0].size if dimensions else 0


def _find_sources(node: Node | None, through: Mapping[str, tuple[int, ...]], op_prefix: str) -> set[Node]:
    """Return the nodes of type `op_prefix` whose values reach `node` by way of the inputs in `through`."""
    visited: set[Node] = set()
    pending = [node]
    while pending:
        if (node := pending.pop()) and node not in visited:
            visited.add(node)
            pending += [node.source(index) for index in through.get(node.op, ())]
    return {source for source in visited if source.op.startswith(op_prefix)}
