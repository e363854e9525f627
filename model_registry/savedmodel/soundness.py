"""A fault in a loaded model that no sample need show: NaN weights."""

from typing import Any

from model_registry.model import Refused
from model_registry.savedmodel.graph import VARIABLES, Graph
from model_registry.savedmodel.runtime import tf


def check_weights(graph: Graph, session: Any) -> None:
    """Only the signature's own: an optimizer's or a metric's may hold anything."""
    checks = {}
    for node in graph.scoring_nodes:
        if node.scope is graph.top and node.op in VARIABLES:
            dtype = tf.as_dtype(node.proto.attr["dtype"].type)
            if dtype.is_floating:
                with session.graph.as_default():
                    weights = session.graph.get_tensor_by_name(f"{node.name}:0")
                    if weights.dtype == tf.resource:
                        weights = tf.raw_ops.ReadVariableOp(resource=weights, dtype=dtype)
                    checks[node.name] = tf.reduce_any(tf.math.is_nan(weights))
    if broken := sorted(name for name, has_nan in session.run(checks).items() if has_nan):
        raise Refused(f"Its weights {broken[0]!r} hold NaN, so its scores are not finite. Train it again.")
