"""Verifies a SavedModel's files against the checksums and sizes that the format itself records."""

from model_registry.model import Refused
from model_registry.savedmodel.graph import Graph, get_constant
from model_registry.savedmodel.runtime import refusing_damage, tf
from model_registry.savedmodel.vocabularies import verify_assets

FINGERPRINT_FILE = "fingerprint.pb"
GRAPH_FILE = "saved_model.pb"
CHECKPOINT_PREFIX = "variables/variables"
INDEX_FILE = f"{CHECKPOINT_PREFIX}.index"

_FIRST_FINGERPRINTED_RELEASE = (2, 12)
_COMPARABLE_PRODUCERS = (1, 4)
"""The fingerprint versions whose `saved_model_checksum` is a hash of the whole graph in canonical serialization."""


def verify_files(graph: Graph, *, check_vocabulary: bool) -> tuple[str, ...]:
    """Return the relative names of the files that affect scores and that nothing confirms as complete.

    Raise `Refused` if a file is missing, truncated, or from another export.
    """
    with refusing_damage(graph.folder):
        _verify_checkpoint(graph)
        unverified = _verify_fingerprint(graph) | verify_assets(graph, check_vocabulary=check_vocabulary)
    return tuple(sorted(unverified))


def _verify_checkpoint(graph: Graph) -> None:
    """Reading a tensor checks its shard's size and its CRC against the index. Loading does that for the rest."""
    if not (graph.folder / INDEX_FILE).exists():
        if graph.meta.HasField("saver_def"):
            raise Refused(f"It does not load, because {INDEX_FILE} is missing. Copy the whole export again.")
        return
    restored_keys = {
        key.decode()
        for node in graph.loading_nodes
        if node.op == "RestoreV2" and (keys := get_constant(node.source(1))) is not None
        for key in keys.reshape(-1)
    }
    reader = tf.train.load_checkpoint(str(graph.folder / CHECKPOINT_PREFIX))
    for key, dtype in reader.get_variable_to_dtype_map().items():
        if key not in restored_keys and dtype.is_numpy_compatible:
            reader.get_tensor(key)


def _verify_fingerprint(graph: Graph) -> set[str]:
    """Return the files that the fingerprint cannot confirm as parts of one export."""
    from tensorflow.core.protobuf.fingerprint_pb2 import FingerprintDef
    from tensorflow.python.saved_model.pywrap_saved_model import fingerprinting

    path = graph.folder / FINGERPRINT_FILE
    exporter_release = _parse_release(graph.meta.meta_info_def.tensorflow_version)
    if not path.exists():
        # TF1's builder writes none in any release. If the exporter wrote one, the copy stopped early.
        is_expected = graph.meta.HasField("object_graph_def") and exporter_release >= _FIRST_FINGERPRINTED_RELEASE
        return {FINGERPRINT_FILE} if is_expected else set()
    recorded = FingerprintDef.FromString(path.read_bytes())
    if not recorded.HasField("version"):
        raise Refused(f"Its {FINGERPRINT_FILE} is truncated. Copy the whole export again.")
    actual = FingerprintDef.FromString(fingerprinting.CreateFingerprintDef(str(graph.folder)))
    unverified = set()
    if recorded.checkpoint_hash != actual.checkpoint_hash:
        if recorded.checkpoint_hash:
            raise _build_mismatch_error(INDEX_FILE)
        unverified.add(INDEX_FILE)
    # The other hashes omit constants and function bodies, and `signature_def_hash` differs between releases.
    if recorded.saved_model_checksum != actual.saved_model_checksum:
        # A newer release may write fields that this one serializes in another order.
        if recorded.version.producer in _COMPARABLE_PRODUCERS and exporter_release <= _parse_release(tf.__version__):
            raise _build_mismatch_error(GRAPH_FILE)
        unverified.add(GRAPH_FILE)
    return unverified


def _parse_release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())


def _build_mismatch_error(file_name: str) -> Refused:
    return Refused(
        f"Its {file_name} does not match the checksum in {FINGERPRINT_FILE}, so the directory mixes files of two "
        f"exports. Copy one whole export again. If {file_name} was edited on purpose, delete {FINGERPRINT_FILE} "
        "and add the version with `hourscore model publish`."
    )
