from stou.tables import Cell, Column, Table


def table_of(*rows):
    table = Table([Column("name", 6, left=True), Column("n", 3), Column("%", 3)], "Title", "Note")
    for row in rows:
        table.add(*row)
    return table


def test_a_long_figure_widens_its_column_and_a_long_name_takes_a_line():
    assert list(table_of(["a", "12345", "1"], ["longer name", "1", "2"], ["b"]).text()) == [
        "Title",
        "name       n   %",
        "a      12345   1",
        "longer name",
        "           1   2",
        "b",
    ]


def test_a_cell_stays_one_cell_of_text_in_every_form():
    table = table_of(["=a|\n&", Cell("5.0", ["[1, 9]"]), "1"])
    assert list(table.text())[2] == r"=a|\n& 5.0 [1, 9]   1"
    assert table.csv() == 'name,n,%\n\'=a| &,"5.0 [1, 9]",1\n'
    assert r"| =a\| \& | 5.0 [1, 9] | 1 |" in table.markdown()
    assert r"=a\textbar{} \& & \begin{tabular}" in "\n".join(table.latex())
