from maskwire_cli.reporting import table


def test_columns_line_up_in_a_terminal_whatever_the_script():
    rows = [("工单号", 1), ("cafe\u0301", 2)]
    assert table(("NAME", "N"), rows, "").splitlines() == ["NAME    N", "工单号  1", "cafe\u0301    2"]
