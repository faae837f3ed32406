import pytest

from maskwire_cli.schema_files import SchemaFileError, read_schema


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_reads_the_encodings_that_editors_save(tmp_path, encoding):
    path = tmp_path / "schema.json"
    path.write_bytes('{"type": "string",\r\n "description": "工单"}'.encode(encoding))
    assert list(read_schema(path).items()) == [("type", "string"), ("description", "工单")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot read the schema .*: No such file"),
        (b"", "empty"),
        (b'{"type": "string",\n"type": "null"}', r'"type" is repeated \(line 2'),
        ('{"title": "工单"}'.encode("gb18030"), "byte 11 is not UTF-8"),
        (b"[]", "must be a JSON object"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_path(tmp_path, data, message):
    path = tmp_path / "schema.json"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(SchemaFileError, match=message) as caught:
        read_schema(path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
