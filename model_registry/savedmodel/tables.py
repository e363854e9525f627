"""Writes vocabulary files into the graph. The LiteRT converter drops an initializer that reads a file."""

from model_registry.savedmodel.graph import INITIALIZER, Graph
from model_registry.savedmodel.runtime import tf
from model_registry.savedmodel.tensorflow_engine import TensorFlowEngine


def inline_tables(graph: Graph) -> None:
    """Edits the graph so that its initializer fills each table from constants: what TensorFlow's own table holds."""
    if not graph.assets:
        return
    nodes, imports = graph.meta.graph_def.node, []
    with TensorFlowEngine(graph, (), threads=1).session as session:
        for table in (node for node in graph.scoring_nodes if node.op == "HashTableV2" and node.scope is graph.top):
            key, value = (table.proto.attr[name].type for name in ("key_dtype", "value_dtype"))
            handle = session.graph.get_tensor_by_name(f"{table.name}:0")
            contents = session.run(tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key, Tvalues=value))
            fill = nodes.add(name=f"{table.name}_inlined", op="LookupTableImportV2", input=[table.name])
            for name, dtype, values in zip(("Tin", "Tout"), (key, value), contents, strict=True):
                constant = nodes.add(name=f"{fill.name}_{name}", op="Const")
                constant.attr["dtype"].type = fill.attr[name].type = dtype
                constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values, dtype))
                fill.input.append(constant.name)
            imports.append(f"^{fill.name}")
    initializer = nodes.add(name="inlined_tables", op="NoOp", input=imports)
    graph.meta.signature_def[INITIALIZER].outputs[INITIALIZER].name = initializer.name
    graph.meta.ClearField("asset_file_def")
    for name in ("saved_model_assets", "saved_model_main_op", "legacy_init_op"):
        graph.meta.collection_def.pop(name, None)
