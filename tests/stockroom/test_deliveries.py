import asyncio
import errno
import tempfile

import pytest

from tests.polling import until
from tests.stockroom.shop import detail, half_sent, open_shop, order_of, until_blocked
from tests.stockroom.test_sheets import workbook


async def stored(conn):
    """How many deliveries, parts and jobs the database holds."""
    tables = "deliveries", "delivery_parts", "lastcall_jobs"
    return [await conn.fetchval(f"SELECT count(*) FROM {table}") for table in tables]


async def test_a_delivery_adds_creates_and_updates_then_drops_its_file(shop, conn):
    await shop.stock_up(tea=5, cup=1)
    rows = [
        "SKU;Name;Quantity;Price;Shelf",
        "tea;;2;;A",
        "00123;Théière;1;1.234,50;B",
        "cup;Old name;3;2,00;",
        *["00123;;1;;"] * 2500,
        "cup;Mug;1;;",
    ]

    response = await shop.deliver("\r\n".join(rows).encode("cp1252"))

    job = {"id": 1, "rows": 2504, "ignored_columns": ["Shelf"], "new_products": 1, "error": None}
    assert (response.status_code, response.headers["location"]) == (202, "/jobs/1")
    assert response.json() == {**job, "state": "queued", "rows_added": 0}
    assert await shop.ended("/jobs/1") == {**job, "state": "done", "rows_added": 2504}
    assert (await shop.get("/products")).json()["items"] == [
        {"sku": "00123", "name": "Théière", "price": "1234.50", "stock": 2501},
        {"sku": "cup", "name": "Mug", "price": "2.00", "stock": 5},
        {"sku": "tea", "name": "tea", "price": "9.90", "stock": 7},
    ]
    assert await stored(conn) == [0, 0, 1]


async def test_a_name_is_stored_as_it_was_written(shop):
    await shop.ended(await shop.accepted('sku;quantity;name;price\nNULL;1;"{a,""b""}\t\\t";0\n'))
    assert (await shop.get("/products/NULL")).json()["name"] == '{a,"b"} \\t'


async def test_empty_rows_of_any_number_shift_nothing(shop):
    await shop.stock_up(tea=0)
    job = await shop.accepted("sku,quantity\n" + ("tea,1\n" * 700 + "\n" * 2300) * 2)
    assert (await shop.ended(job))["rows_added"] == 1400
    assert await shop.stock() == {"tea": 1400}


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "k"}])
async def test_bad_rows_late_in_a_file_change_nothing(shop, conn, headers):
    await shop.stock_up(tea=5)
    file = "sku,quantity\n" + "tea,1\n" * 3000 + "tea,many\ntea,1\ntea,1.000\n"

    response = await shop.deliver(file, headers=headers)

    assert "Line 3002: the quantity 'many' is not a number" in detail(response, 422)
    assert [error["line"] for error in response.json()["errors"]] == [3002, 3004]
    assert await stored(conn) == [0, 0, 0]
    assert await shop.stock() == {"tea": 5}


async def test_the_first_row_of_a_new_product_needs_a_name_and_a_price(shop, conn):
    await shop.stock_up(**{"00123": 0})
    for file, lines in [
        ("sku,quantity\n00123,1\n123,1\n123,2\n", [3]),
        ("sku,quantity,name,price\na,1,A,\nb,1,,1\nc,1,,\nc,1,C,1\nd,1,D,0\nd,1,,\n", [2, 3, 4]),
    ]:
        response = await shop.deliver(file)
        assert "there is no product" in detail(response, 422)
        assert [error["line"] for error in response.json()["errors"]] == lines
    assert await stored(conn) == [0, 0, 0]


async def test_what_is_no_csv_file_is_named(shop):
    assert "workbook" in detail(await shop.deliver(workbook()), 415)
    form = await shop.post("/deliveries", files={"file": b"sku,quantity\ntea,1\n"})
    assert "--data-binary" in detail(form, 415)
    assert "empty" in detail(await shop.deliver(b""), 422)


@pytest.mark.parametrize("key", [[], ["Idempotency-Key: k"]])
async def test_an_upload_that_is_too_large_slow_or_cut_leaves_nothing(database_url, conn, key):
    limits = {"STOCKROOM_DELIVERY_LIMIT": "1KiB", "STOCKROOM_DELIVERY_TIMEOUT": "2s"}
    file = "sku,quantity\ntea,12"
    headers = dict(line.split(": ") for line in key)

    async def without_a_length():
        yield file.ljust(1025, "\n").encode()

    async with open_shop(database_url, **limits) as shop:
        await shop.stock_up(tea=0)
        async with half_sent(shop, "/deliveries", file.ljust(1025), *key) as finish:
            assert await finish("") == 413
        assert "1024 bytes" in detail(await shop.deliver(without_a_length(), headers=headers), 413)
        async with half_sent(shop, "/deliveries", file, *key) as finish:
            assert await finish("") == 408
        async with half_sent(shop, "/deliveries", file, *key):
            await shop.get("/products")

        async def send_whole():
            return (await shop.deliver(file.ljust(1024, "\n"), headers=headers)).status_code

        await until(send_whole, equals=202)
        await until(shop.stock, equals={"tea": 12})
    assert await stored(conn) == [0, 0, 1]


async def test_without_room_for_the_file_the_answer_is_503(shop, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert "no room" in detail(await shop.deliver("sku,quantity\ntea,1\n"), 503)
    assert "TMPDIR" in caplog.text


async def test_without_room_to_find_the_encoding_the_answer_is_503(shop, monkeypatch):
    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", full)
    assert "no room" in detail(await shop.deliver("sku,quantity\n" + "tea,1\n" * 200_000), 503)


async def test_a_part_locks_its_products_by_ascending_sku(shop, conn):
    await shop.stock_up(a=0, B=0, c=0)

    async with conn.transaction():
        await conn.execute("SELECT FROM products WHERE sku = 'a' FOR UPDATE")
        job = await shop.accepted("sku,quantity\nc,1\na,1\nB,1\n")
        await until_blocked(conn)
        free = await conn.fetch("SELECT sku FROM products ORDER BY sku FOR UPDATE SKIP LOCKED")
        assert [row["sku"] for row in free] == ["a", "c"]
        await conn.execute("UPDATE products SET name = 'Renamed', stock = 7 WHERE sku = 'a'")

    await shop.ended(job)
    product = (await shop.get("/products/a")).json()
    assert (product["name"], product["stock"]) == ("Renamed", 8)


async def test_deliveries_and_orders_for_the_same_products_all_succeed(shop, conn):
    skus = list("ebadcf")
    await shop.stock_up(**dict.fromkeys(skus, 100))

    async def deliver(skus):
        rows = "".join(f"{sku},1\n" for sku in skus) * 1000
        assert (await shop.ended(await shop.accepted(f"sku,quantity\n{rows}")))["state"] == "done"

    async def buy(skus):
        for _ in range(15):
            await shop.placed(**dict.fromkeys(skus, 1))

    await asyncio.gather(*(act(order) for act in (deliver, buy) for order in (skus, skus[::-1])))

    assert await shop.stock() == dict.fromkeys(skus, 100 + 2000 - 30)
    assert await conn.fetchval("SELECT sum(failures) FROM lastcall_jobs") == 0


async def test_a_product_that_stays_locked_costs_no_retry_and_holds_no_other(shop, conn):
    await shop.stock_up(cup=1, tea=1)
    async with conn.transaction():
        await conn.execute("SELECT FROM products WHERE sku = 'tea' FOR UPDATE")
        job = await shop.accepted("sku,quantity\ncup,2\ntea,3\n")
        await until(lambda: conn.fetchval("SELECT batches > 0 FROM lastcall_jobs"), equals=True)
        await shop.placed(cup=1)
    assert (await shop.ended(job))["rows_added"] == 2
    assert await shop.stock() == {"cup": 2, "tea": 4}
    assert await conn.fetchval("SELECT error FROM lastcall_jobs") is None


async def test_a_dry_run_says_what_the_real_one_then_does(shop, conn):
    await shop.stock_up(tea=5, cup=1)
    file = "sku,qty,name,price,Shelf\ntea,2,,12,A\npot,1,Old,20.5,B\ncup,0,,,\npot,3,Pot,20.50,\n"
    key = {"Idempotency-Key": "k"}

    preview = (await shop.deliver(file, params={"dry_run": "true"}, headers=key)).json()

    changes = preview.pop("changes")
    counts = {"rows": 4, "units": 6, "products": 3, "new_products": 1}
    assert preview == {**counts, "ignored_columns": ["Shelf"]}
    assert [(each["sku"], each["line"], each["quantity"]) for each in changes] == [
        ("pot", 3, 4),
        ("tea", 2, 2),
        ("cup", 4, 0),
    ]
    assert await stored(conn) == [0, 0, 0]
    before = [await shop.get(f"/products/{each['sku']}") for each in changes]
    assert [each["before"] for each in changes] == [None, *(each.json() for each in before[1:])]
    real = await shop.deliver(file, headers=key)
    assert (await shop.ended(real.headers["location"]))["new_products"] == 1
    assert await shop.stock() == {"cup": 1, "pot": 4, "tea": 7}
    for each in changes:
        assert (await shop.get(f"/products/{each['sku']}")).json() == each["after"]
    assert "no product" in detail(await shop.deliver("sku,qty\nx,1", params={"dry_run": 1}), 422)


async def test_a_dry_run_that_would_not_be_one_is_refused(shop):
    await shop.stock_up(tea=5)
    for query in "dry_run", "dry_run=yes", "dry-run=true", "dryRun=true", "dry_run=1&dry_run=0":
        refused = await shop.post(f"/deliveries?{query}", content="sku,qty\ntea,1\n")
        assert "dry" in detail(refused, 422)
    for path, body in ("/orders", order_of(tea=1)), ("/products/tea/adjust", {"delta": 1}):
        assert "dry_run" in detail(await shop.post(f"{path}?dry_run=true", json=body), 422)
    assert await shop.stock() == {"tea": 5}


async def test_two_prices_for_one_sku_are_refused_however_far_apart(shop):
    await shop.stock_up(tea=0, cup=0)
    file = "sku,qty,price\ntea,1,12\ncup,1,2\n" + "cup,1,2.00\n" * 2000 + "tea,1,9.9\n"
    assert (await shop.deliver(file)).json()["errors"] == [
        {"line": 2004, "reason": "tea has two prices, 9.90 here and 12.00 on line 2: keep one"}
    ]


async def test_a_new_sku_that_is_the_same_number_as_a_known_one_is_ambiguous(shop):
    await shop.stock_up(**{"00123": 0, "77": 0, "1.10": 0})
    for given, known in ("123", "00123"), ("0077", "77"), ("77.0", "77"), ("1.1", "1.10"):
        response = await shop.deliver(f"sku,qty,name,price\n{given},1,Tea,1\n")
        assert f"Line 2: there is no product {given}, but there is {known}," in detail(
            response, 422
        )
    await shop.stock_up(**{"123": 0})
    await shop.ended(await shop.accepted("sku,qty,name,price\n123,1,Tea,1\n1230,2,Cup,1\n"))
    assert await shop.stock() == {"00123": 0, "1.10": 0, "123": 1, "1230": 2, "77": 0}
