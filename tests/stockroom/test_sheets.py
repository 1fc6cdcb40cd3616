import codecs
import gzip
import io
import tracemalloc
import zipfile
from decimal import Decimal

import pytest

from stockroom.sheets import NotText, Sheet

TWO_PRODUCTS = "sku,quantity,name,price\ntea,2,Tea,9.90\ncup,3,Cup,4.50\n"


def read(data):
    sheet = Sheet(io.BytesIO(data.encode() if isinstance(data, str) else data))
    rows = []
    for part in iter(sheet.read, None):
        rows += [(*values, price and Decimal(price)) for _, *values, price in part]
    assert sheet.faults or sheet.rows == len(rows)
    return rows, sheet


def workbook():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("xl/sharedStrings.xml"), "<t>sku</t><t>quantity</t>")
    return file.getvalue()


def rows_of(data):
    rows, sheet = read(data)
    assert sheet.faults == []
    return rows


def fault_of(data):
    [fault] = read(data)[1].faults
    return f"{fault.line}: {fault.reason}"


@pytest.mark.parametrize(
    "text",
    [
        "sku,quantity\ntea,5\ncup,12",
        "sep=;\nsku;quantity\ntea;5\ncup;12\n",
        "sku|Qty (pcs)\ntea|5\ncup|12\n",
        'Delivery 12" note\nMarch, week 2; depot\n\n Quantity , SKU \n5, tea \n12,\xa0cup\n',
        ",sku,quantity,\n0,tea,5,\n1,cup,12,damaged\n,,,\n",
        "sku,quantity,note\ntea,5\ncup,12,,,\n\x1a",
        'sku,quantity,note\ntea,5,"two\nlines"\ncup,12,12" wide\n',
        "\ufeffsku,quantity\ntea,5\n\ufeffsku,quantity\n# checked\n \ncup,12\n",
        "sku,quantity\r\r\ntea,5\r\r\ncup,12\r\r\n",
        '"Line\nno.",sku,x,quantity\n1001,tea,7,5\n1002,cup,7,12\n',
        'Title\nid;"Shelf\r\n\r\nno." ;"sku";"Qty\n(pcs)";"A\nnote"\n1;2;tea;5;\n3;4;cup;12;\n',
        'sku,quantity,"Checked\nby"\ntea,5,\ncup,12,\n',
        '"Delivery\nMarch",\n"An open quote\nsku,quantity\ntea,5\ncup,12\n',
        'sku,quantity\n"=""tea""",5.0\n\'cup,+12\n',
    ],
)
def test_layouts_that_read_as_the_clean_file(text):
    assert rows_of(text) == [("tea", 5, None, None), ("cup", 12, None, None)]


@pytest.mark.parametrize("sku", ["00123", "1E5", "1e5", "1.10", "2024-01-02", "TRUE", "NaN", "sku"])
def test_a_sku_is_never_taken_for_anything_else(sku):
    assert rows_of(f"sku,quantity\n{sku},1\n") == [(sku, 1, None, None)]


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        *(("quantity", cell, 1200) for cell in ["1 200", "1\u202f200", "1'200", "1.200E+03"]),
        *(("quantity", cell, 1200) for cell in ["1,200.00", "1.200,0", "1200.000", "001200"]),
        *(("quantity", cell, 1_200_000) for cell in ["1,200,000", "1.200.000"]),
        ("quantity", "\uff11\uff12", 12),
        ("quantity", "\u0661\u0662", 12),
        ("quantity", "1000000000", 10**9),
        *(("quantity", cell, 0) for cell in ["0", "0.00", "0,0"]),
        *(
            ("price", f"{mark}{space}9.90", "9.90")
            for mark in ["$", " $ ", "R$", "US$", "kr.", "Fr.", "R", "₩", "usd", "\u200f₪"]
            for space in ["", "\xa0"]
        ),
        *(
            ("price", f"9,90{space}{mark}", "9.90")
            for mark in ["€", "kr", "zł", "Kč", "Ft", "lei", "лв.", "CZK", "円", "$"]
            for space in ["\xa0", "\u202f", "\u2007 "]
        ),
        *(("price", cell, "9") for cell in ["9,-", "CHF 9.\u2013", "9,- €", "$9 USD"]),
        *(("price", cell, "9.90") for cell in ["9,9", "9.9000", "$9.90", "9,90 €", "9.90E+00"]),
        *(("price", cell, "1234.50") for cell in ["1,234.50", "1.234,5", "CHF 1'234.50"]),
        *(("price", cell, "0.50") for cell in [".5", ",50", "0.500"]),
    ],
)
def test_numbers_with_one_reading(column, cell, value):
    cells = {"quantity": "1", "price": "", column: cell}
    [(_, quantity, _, price)] = rows_of(f"sku;quantity;price\ntea;{';'.join(cells.values())}\n")
    assert {"quantity": quantity, "price": price}[column] == Decimal(value)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("tea;1,000;;", "could mean 1000 or 1:"),
        ("tea;1.234;;", "could mean 1234 or 1.234"),
        ("tea;1;;1,000", "could mean 1000 or 1:"),
        ("tea;1;;1.234", "could mean 1234 or 1.234"),
        ("tea;1;;$9.900", "could mean 9900 or 9.9"),
        *((f"tea;{cell};;", "whole number from 0") for cell in ["2.5", "1000000001"]),
        *((f"tea;{cell};;", "negative") for cell in ["-5", "(5)", "5-", "\u22125"]),
        *(
            (f"tea;{cell};;", "not a number")
            for cell in ["5²", "1_0", "1 2", "1,23,4", "1,000,00", "5 kg", "9" * 5000, "+", "."]
        ),
        ("tea;1.23E+08;;", "may have been rounded"),
        ("tea;;;", "quantity is empty"),
        ("tea;1;;0.001", "2 after it"),
        ("tea;1;;10000000000", "10 digits"),
        ("tea;1;;9.9E+99", "exponent"),
        *((f"tea;1;;{cell}", "negative") for cell in ["-$9", "$-9", "($9.90)", "-9 €", "$ (9)"]),
        *(
            (f"tea;1;;{cell}", "not a number")
            for cell in ["€", "$ -", "99¢", "99p", "5K", "9 kg", "990 cents", "€9/kg", "9 € 50"]
        ),
        ("tea;1;;$9 EUR", "one currency"),
        ("tea;1;;NaN", "not a number"),
        ("tea;1;#N/A;", "stands for no value"),
        ("tea;1;a\x00b;", "control"),
        (f"tea;1;{'x' * 201};", "over 200"),
        (";1;Tea;", "sku is empty"),
        ("green tea;1;;", "must be 1 to 64"),
        ("4,00638E+12;1;;", "spreadsheet has rounded"),
        ("TOTAL;7;All;12.00", "row of totals"),
        *((f"{word};7;;", "row of totals") for word in ["Grand total:", "Totaal", "Razem", "合計"]),
        ("#12;7;;", "must be 1 to 64"),
        ("tea;1;a;b;1.00", "5 cells, but the header has 4"),
    ],
)
def test_a_bad_row_is_named_with_its_line(row, reason):
    fault = fault_of(f'Title\nsku;quantity;name;price\n\ncup;7;"A\ncup";\n{row}\npot;1;;\n')
    assert fault.startswith("6: ")
    assert reason in fault
    assert len(fault) < 300


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("", "1: the file is empty"),
        ("\nsku,quantity\n\n", "2: there are no rows"),
        ("tea,5\ncup,3\n", "1: no header names"),
        ("Title\nsku,amount\ntea,5\n", "2: the header 'sku,amount' has no column quantity"),
        ("sku,quantity (cases)\ntea,5\n", "1: the header"),
        ("sku,qty,Quantity\ntea,5,6\n", "1: 2 columns are named quantity"),
        ("cup,3\nsku,quantity\ntea,5\n", "1: 'cup,3' reads as a row"),
        ("sku,quantity\ntea,5\nquantity,sku\n", "3: the quantity 'sku'"),
        ("sku,quantity\ntea,1,000\n", "2: the quantity may be '1,000'"),
        ("sku,quantity,\ntea,1,000\n", "2: the quantity may be '1,000'"),
        ("sku,quantity,,note\ntea,1,000,x\n", "2: the quantity may be '1,000'"),
        ("sku,quantity,note\ntea,1,500,\n", "2: the quantity may be '1,500'"),
        ("sku,quantity,price\ntea,1,000\n", "2: the price '000' looks like the end"),
        ("sku,quantity,price,name\ntea,1,9,90,\n", "2: the price may be '9,90'"),
        ("sku,quantity,price\ntea,1,$1\ncup,1,€1\n", "3: this price is in €"),
        ("sku,quantity,Price (EUR)\ntea,1,€1\ncup,1,$12.00\n", "3: this price is in $"),
        ("sku,qty,Price €\na,1,1\nsku,qty,Price USD\nb,1,1\n", "3: this price is in USD"),
        ("sku,quantity,price\na,1,$1\nb,1,1 USD\nc,1,CA$1\n", "4: this price is in CA$"),
        ("sku,qty,price,currency\na,1,9,EUR\nb,1,1500,JPY\n", "3: this price is in JPY"),
        ("CCY,sku,qty,price\neuro,a,1,9\n,b,1,9\nYen,c,1,9\n", "4: this price is in Yen"),
        ("sku,qty,price,Währung\na,1,$9,€\n", "2: this price is in €"),
        ("sku,qty,Price (EUR),Currency code\na,1,9,USD\n", "2: this price is in USD"),
        ("sku,qty,price,currency\na,1,990,cents\n", "2: the currency 'cents' is not known"),
        ("sku,qty,price,currency\na,1,990,GBp\n", "2: the currency 'GBp' is not known"),
        ("sku,qty,Unit price,Price\na,2,1,2\n", "1: 2 columns are named price"),
        *(
            (f"sku,qty,{title}\na,1,9\n", f"1: the column '{title}' may or may not be the price")
            for title in ["Price (cents)", "Net price", "Price per case", "Einzelpreis", "Prix HT"]
        ),
        ('"Line\nno.",sku,quantity\n1,tea,x\n', "3: the quantity 'x'"),
        ('sku,quantity,"note\ntea,5,"\ncup,1,\n', "1: a quote opened here encloses"),
        (f"{TWO_PRODUCTS}Guztira,5,Dena,14.40\n\n", "4: 'Guztira' adds up the rows"),
        (f"{TWO_PRODUCTS}Cyfanswm,5,Popeth,33.30\n", "4: 'Cyfanswm' adds up the rows"),
        ("sku,quantity,name\ntea,5,Tea\ncup,1", "3: the file ends after 2"),
        ('sku,quantity,name\ntea,5,"Te', "2: the quotes do not pair up"),
        ('sku,quantity,name\ntea,5,"Tea\ncup,1,Cup\n', "2: the quotes do not pair up"),
        ('sku,quantity,note\ntea,5,"\ncup,1,"\n', "2: a quote opened here encloses 'cup,1,'"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(text, start):
    assert fault_of(text).startswith(start)


def test_a_file_whose_line_breaks_curl_removed_gets_the_fix():
    assert "--data-binary" in fault_of("sku,quantitytea,5cup,3")
    assert "--data-binary" in fault_of("sku,quantity" + "tea,5" * 50_000)


@pytest.mark.parametrize(
    "last", ["teapot,5,Pot,20", "teapot,1,Pot,14.40", "set-2,5,Set,14.40", "teapot,5,,"]
)
def test_a_product_that_equals_a_sum_by_chance_is_no_total(last):
    assert len(rows_of(TWO_PRODUCTS + last)) == 3


@pytest.mark.parametrize(
    ("title", "cells"), [("Price (EUR)", ["9 €", "9 EUR"]), ("Price kr", ["9 SEK", "kr 9"])]
)
def test_marks_of_one_currency_agree(title, cells):
    rows = rows_of(f"sku;qty;{title}\n" + "".join(f"tea;1;{cell}\n" for cell in cells))
    assert [price for *_, price in rows] == [9, 9]


@pytest.mark.parametrize(
    "title",
    [
        *("Unit price", "unit_price", "UnitPrice", "UNIT PRICE (EUR)", "Price per unit"),
        *("Price/pc", "Price each", "Price in €", "Price INR", "EUR price", "New selling price"),
    ],
)
def test_other_titles_for_the_price(title):
    assert rows_of(f"Item SKU;Qty delivered;Item name;{title}\ntea;2;Tea;9,90\n") == [
        ("tea", 2, "Tea", Decimal("9.90"))
    ]


def test_a_currency_column_of_one_currency_is_read():
    rows, sheet = read("sku,qty,price,currency\na,1,9 €,eur\nb,1,8,€\nc,1,7,\nd,1,,JPY\n")
    assert ([price for *_, price in rows], sheet.faults) == ([9, 8, 7, None], [])
    assert sheet.ignored_columns == []


def test_a_row_costs_nothing_for_the_columns_that_it_lacks():
    header = f"sku,quantity{',' * 65_000}price\n".encode()
    sheet = Sheet(io.BytesIO(header + b"tea,1\n" * 2000))
    sheet.read()
    tracemalloc.start()
    try:
        assert len(sheet.read()) == 1000
        # A row padded to the header's width would take 8 bytes for each column.
        assert tracemalloc.get_traced_memory()[1] < 8 * 65_000
    finally:
        tracemalloc.stop()


def test_columns_that_are_not_read_are_listed():
    rows, sheet = read("sku,Total price,quantity,,Currency\ntea,990,5,,x\n")
    assert rows == [("tea", 5, None, None)]
    assert sheet.ignored_columns == ["Total price", "Currency"]


LONG = "sku,quantity,name\n" + "tea,1,Tea\n" * 20_000


def test_the_whole_file_decides_its_encoding():
    for encoding in "utf-8", "cp1252":
        assert rows_of(f"{LONG}cup,1,Café €\n".encode(encoding))[-1][2] == "Café €"
    mixed = LONG.replace("Tea", "Thé", 1).encode() + "cup,1,Café\n".encode("cp1252")
    assert "save the file as UTF-8" in fault_of(mixed)
    joined = LONG.replace("Tea", "Thé").encode("cp1252") + "cup,1,Éclair\n".encode()
    assert fault_of(joined).startswith("20002: the name")
    late = LONG.replace("Tea", "Thé").encode() + "cup,1,Café\n".encode("cp1252")
    assert read(late)[1].faults[0].reason.startswith("the name 'ThÃ©' seems to be in another")
    assert rows_of(f"{LONG}cup,1,Café".encode("cp1252"))[-1][2] == "Café"


@pytest.mark.parametrize("name", ["5 Ω", "茶", "чай", "Śląsk", "5€"])
def test_a_name_in_utf8_among_windows_1252_is_refused(name):
    data = "sku,qty,name\ntea,1,Thé\n".encode("cp1252") + f"cup,1,{name}\n".encode()
    assert fault_of(data).startswith("3: the name")


@pytest.mark.parametrize("name", ["NESCAFÉ®", "CAFÉ™ 200 g", "Fuß“", "MALMÖ®", "Pipe Ø½", "Ü®"])
def test_windows_1252_that_is_valid_utf8_by_chance_is_refused(name):
    data = f"sku,qty,name\ntea,1,{name}\n".encode("cp1252")
    assert "byte-order mark" in fault_of(data)
    assert rows_of(codecs.BOM_UTF8 + data)[0][2] == name.encode("cp1252").decode()
    assert rows_of(data + b"cup,1,Th\xe9\n")[0][2] == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["5€", "ÅÄÖ", "éééé", "緑茶です", "🍵" * 50, "чай", "Şəki", "5 م"])
def test_no_text_is_too_odd_for_its_encoding(name, encoding):
    for count in 1, 500:
        data = ("SKU\tQTY\tNAME\r\n" + f"A-1\t12\t{name}\r\n" * count).encode(encoding)
        assert rows_of(data) == [("A-1", 12, name, None)] * count


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Зелёный чай", "cp1251"),
        ("緑茶です", "shift_jis"),
        ("Café", "mac_roman"),
        ("Müsli", "mac_roman"),
        ("Größe", "mac_roman"),
        ("Café", "cp850"),
    ],
)
def test_another_legacy_encoding_is_not_taken_for_windows_1252(name, encoding):
    assert "save" in fault_of(f"sku,quantity,name\ntea,1,{name}\n".encode(encoding))


@pytest.mark.parametrize("name", ["Größe „Süß“", "Ação 5 m²", "l\u2019été", "CAFÉ Ø 5 µm, 20°C™"])
def test_windows_1252_as_it_is_really_written(name):
    assert rows_of(f"sku;quantity;name\ntea;1;{name}\n".encode("cp1252"))[0][2] == name


@pytest.mark.parametrize(
    "data",
    [
        workbook(),
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\x00\x00",
        gzip.compress(b"sku,quantity\ntea,5\n", mtime=0),
        b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR" + bytes(range(256)),
        "sku,qty,name\ntea,1,緑茶、\n".encode("shift_jis"),
        codecs.BOM_UTF8 + "sku,quantity,name\ncup,1,Café\n".encode("cp1252"),
        LONG.encode("utf-16")[:-1],
        b"sku,qty,name\ntea,1,Th\xe9\n" + "cup,1,Łódź\n".encode(),
    ],
    ids=["xlsx", "xls", "gzip", "png", "shift_jis", "a wrong mark", "cut short", "mixed"],
)
def test_another_kind_of_file_is_not_text(data):
    with pytest.raises(NotText):
        read(data)


def test_reading_stops_at_a_hundred_faults():
    faults = read("sku,quantity\n" + "tea,x\n" * 5000)[1].faults
    assert [fault.line for fault in faults] == list(range(2, 102))


@pytest.mark.parametrize(
    ("body", "refused"),
    [(b"tea,1," + b"x" * 200 + b"\n", False), (b"x" * 200, True), (b'"\n",' * 50, True)],
    ids=["rows", "one line", "one row"],
)
def test_no_shape_of_file_is_held_in_memory(body, refused):
    file = io.BytesIO(b"sku,quantity,name\n" + body * 20_000)
    read(b"sku,qty,name\ntea,1,Th\xe9\n")  # so that the library has loaded its tables
    tracemalloc.start()
    try:
        sheet = Sheet(file)
        while sheet.read() is not None:
            pass
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * 2**20
    assert bool(sheet.faults) == refused
