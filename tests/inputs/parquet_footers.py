"""Edits a Parquet footer, to imitate writers that are not installed."""

from spark_jobs.reading import wire_formats as wire


def edit_footer(path, edit):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = edit(data[start:-8])
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    path.with_name(f".{path.name}.crc").unlink(missing_ok=True)


def replace_in_footer(path, old, new):
    def replace(footer):
        assert old in footer
        return footer.replace(old, new)

    edit_footer(path, replace)


def edit_schema_elements(path, edit):
    """`edit(name, element)` changes a SchemaElement, which is a dict by Thrift field id, in place."""

    def edit_schema(footer):
        file_metadata, _ = wire.decode_thrift_struct(footer)
        elements = wire.decode_thrift_structs(file_metadata[2])
        for element in elements:
            edit(wire.decode_thrift_binary(element[4]).decode(), element)
        return wire.encode_thrift_struct(file_metadata | {2: wire.encode_thrift_structs(elements)})

    edit_footer(path, edit_schema)
